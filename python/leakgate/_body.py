"""Runs one pass of a user's function."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from types import CodeType

# Small numbers take no object, so a count from zero would add one at pass 257.
_COUNT_START = 1 << 20


def _takes_number(function: Callable[..., object]) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return False
    for arguments in ((), (0,)):
        with contextlib.suppress(TypeError):
            signature.bind(*arguments)
            return bool(arguments)
    raise TypeError(f"the body takes nothing or the number of the pass, and this takes {signature}")


async def _awaited(awaitable: Awaitable[object]) -> None:
    await awaitable


def _new_loop(first: Awaitable[object]) -> asyncio.AbstractEventLoop:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.new_event_loop()
    if inspect.iscoroutine(first):
        first.close()
    raise RuntimeError(
        "an async body gets an event loop of its own, and one is running on this thread; "
        "use `await asyncio.to_thread(leakgate.check, body)`"
    )


class Body:
    def __init__(self, function: Callable[..., object], settle: Callable[[], object] | None):
        if not callable(function):
            kind = type(function).__name__
            raise TypeError(f"the body is a function, and this is a `{kind}`; try `lambda: ...`")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("the body is a generator function, so a call would run none of it")
        self.function, self._settle = function, settle
        self._takes_number = _takes_number(function)
        self.loop: asyncio.AbstractEventLoop | None = None
        self._count = _COUNT_START

    @property
    def passes(self) -> int:
        return self._count - _COUNT_START

    @property
    def code(self) -> CodeType | None:
        inner = getattr(self.function, "func", self.function)
        return getattr(inspect.unwrap(inner), "__code__", None)

    def run(self) -> None:
        try:
            self._run()
        except StopIteration as error:
            raise RuntimeError(
                f"an iterator ran out in pass {self.passes}, and a check takes thousands; "
                "have the body start it again, as `while True: yield from loader` does"
            ) from error
        except SystemExit as error:
            raise RuntimeError(
                f"the body exits in pass {self.passes}, so there is no verdict"
            ) from error

    def _run(self) -> None:
        result = self.function(self.passes) if self._takes_number else self.function()
        if inspect.isawaitable(result):
            self.loop = self.loop or _new_loop(result)
            self.loop.run_until_complete(_awaited(result))
        del result
        self._count += 1
        if self._settle is not None:
            self._settle()

    def close(self) -> None:
        if self.loop is not None:
            self.loop.close()
