"""What `assert_no_leak` must know of Hypothesis. Importing it is up to the test."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any


def _context() -> Any:
    control = sys.modules.get("hypothesis.control")
    is_running = control is not None and control.currently_in_test_context()
    return control.current_build_context() if control and is_running else None


def is_searching() -> bool:
    """Whether this input's failure will only be shrunk, and not shown."""
    return (context := _context()) is not None and not context.is_final


def is_final() -> bool:
    return (context := _context()) is not None and context.is_final


@contextlib.contextmanager
def outside_deadline() -> Iterator[None]:
    """It leaves the garbage collector's time out of the deadline, and has no public way to."""
    clock: Any = _context() and sys.modules.get("hypothesis.internal.conjecture.junkdrawer")
    before, started = getattr(clock, "_gc_cumulative_time", None), time.perf_counter()
    yield
    if before is not None:
        clock._gc_cumulative_time = before + time.perf_counter() - started
