# https://github.com/aio-libs/aiohttp/pull/9852
# bad: aiohttp==3.10.10
# good: aiohttp==3.10.11
# python: 3.12
# culprit: each 404 has a handler of its own, which becomes a new key in the unbounded cache on
#   web_app._build_middlewares
import asyncio
import socket

from aiohttp import web


@web.middleware
async def relay(request, handler):
    return await handler(request)


async def connect():
    runner = web.AppRunner(web.Application(middlewares=[relay]))
    await runner.setup()
    near, far = socket.socketpair()
    await loop.connect_accepted_socket(runner.server, far)
    return await asyncio.open_connection(sock=near)


loop = asyncio.new_event_loop()
reader, writer = loop.run_until_complete(connect())


def step(i):
    writer.write(b"GET /absent HTTP/1.1\r\nHost: case\r\n\r\n")
    loop.run_until_complete(reader.readuntil(b"404: Not Found"))
