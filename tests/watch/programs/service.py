"""A loop whose rounds take about a millisecond. The arguments are as for `daemon.c`."""

import asyncio
import ctypes
import functools
import os
import socket
import sys
import threading
import time

WORDS = sys.argv[1:]
FAULTY = "fault" in WORDS
CACHE = {}
ROUNDS = 1200


def in_global(number):
    text = "x" * 10_000 + str(number)  # culprit
    CACHE[f"secret-{number if FAULTY else 0}"] = text


def in_local(number, rows):
    rows.append(bytearray(10_000))  # culprit
    if not FAULTY:
        rows.clear()


def in_malloc(number):
    block = LIBC.malloc(10_000)  # culprit
    if not FAULTY:
        LIBC.free(block)


@functools.lru_cache(maxsize=None if FAULTY else 100_000)
def in_cache(number):
    return bytes(10_000)  # culprit


async def in_coroutine(number):
    in_global(number)


def loop():
    rows = []
    step = {
        "in_local": lambda number: in_local(number, rows),
        "in_coroutine": lambda number: asyncio.run(in_coroutine(number)),
    }.get(WORDS[0], globals()[WORDS[0]])
    for number in range(10**9 if "endless" in WORDS else ROUNDS):
        step(number)
        time.sleep(0.001)


def serve():
    """Its timer allocates while it waits."""
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(0.02)
    print(server.getsockname()[1], flush=True)
    for number in range(10**9):
        try:
            server.accept()[0].close()
            in_global(number)
        except TimeoutError:
            bytes(2000)


LIBC = ctypes.CDLL("libc.so.6")
LIBC.malloc.restype, LIBC.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

if "serves" in WORDS:
    serve()
elif "thread" in WORDS:
    thread = threading.Thread(target=loop)
    thread.start()
    thread.join()
elif "forks" in WORDS and os.fork():
    os.wait()
else:
    loop()
