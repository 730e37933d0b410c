"""Finds the reference counts that drift with each call, and the place that changes them."""

from __future__ import annotations

import bisect
import contextlib
import gc
import itertools
import os
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FrameType
from typing import Any

from .. import _counts
from .case import FILE

_CALLS = 6
_EVENTS_MAX = 100_000


class _CutShort(BaseException):
    pass


def drifts(run: Callable[[], object], watched: list[object], calls: int = _CALLS) -> list[int]:
    """For each object, the references that every call adds. It is 0 unless all calls agree."""
    readings = []
    for _ in range(calls):
        run()
        gc.collect()
        _counts.pool_statistics()
        readings.append(list(map(sys.getrefcount, watched)))
    changes = (
        {new - old for old, new in itertools.pairwise(counts)}
        for counts in zip(*readings, strict=True)
    )
    return [it.pop() if len(it) == 1 else 0 for it in changes]


def _place(frame: FrameType, event: str, callee: Any) -> str | None:
    """That of what has run since the event before."""
    if event in ("c_return", "c_exception"):
        return ".".join(filter(None, [getattr(callee, "__module__", None), callee.__qualname__]))
    # An operator, a ufunc or compiled code has no events.
    frame = frame.f_back or frame if event == "call" else frame
    code = frame.f_code
    is_ours = code.co_filename == FILE or frame.f_globals is globals()
    return None if is_ours else f"{frame.f_globals.get('__name__')}.{code.co_name}"


def _dispatched_to(frame: FrameType) -> str | None:
    """NumPy calls a Python function of the same name just before each of its functions in C."""
    function = frame.f_globals.get(frame.f_code.co_name)
    is_in_c = isinstance(getattr(function, "_implementation", None), BuiltinFunctionType)
    return f"numpy.{frame.f_code.co_name}" if is_in_c else None


def _bisect(
    make: Callable[[], list[object]], call: Callable[..., object], watched: object, usual: int
) -> str | None:
    """The function that first changes the count for good, or `None` for the callee itself.
    `usual` is the drift from making the arguments.

    Taking a reference allocates nothing, so it has no stack. This cuts the call short at one of the
    profiler's events, which drops every reference that is rightly held, and bisects over them.
    """
    places: list[str | None] = []
    dispatched: str | None = None

    def run_until(last: int) -> None:
        numbers = itertools.count()

        def on_event(frame: FrameType, event: str, callee: Any) -> None:
            nonlocal dispatched
            if (number := next(numbers)) == len(places):
                places.append(dispatched or _place(frame, event, callee))
                dispatched = _dispatched_to(frame) if event == "return" else None
            if number == last:
                raise _CutShort

        with contextlib.suppress(_CutShort, Exception):
            arguments = make()
            sys.setprofile(on_event)
            try:
                call(*arguments)
            finally:
                sys.setprofile(None)

    def has_drifted(last: int) -> bool:
        return drifts(lambda: run_until(last), [watched], 3) != [usual]

    run_until(_EVENTS_MAX)
    return (
        places[bisect.bisect_left(range(len(places) - 1), True, key=has_drifted)]
        if places
        else None
    )


def place_of_drift(
    make: Callable[[], list[object]], call: Callable[..., object], watched: object, usual: int
) -> str | None:
    """It bisects in a child, since a library may crash when a callback is cut short."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, (_bisect(make, call, watched, usual) or "").encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as file:
        place = file.read()
    os.waitpid(child, 0)
    return place or None
