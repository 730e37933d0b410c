"""Tells from a few calls that a function keeps nothing."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Callable, Sequence

from . import _counts, _native
from ._collector import arrays_in, new_objects_only
from ._cycles import unreachable
from ._harness import Harness
from ._providers import Providers
from ._storages import watch_all

_POOLS_PEAK = 4
_next_full_collection = time.monotonic() + 10


def _collect_earlier_garbage() -> None:
    """A screening makes every object old, and resets the counts that start a collection."""
    global _next_full_collection
    started = time.monotonic()
    if started < _next_full_collection:
        gc.collect(1)
    else:
        gc.collect()
        _next_full_collection = started + max(10, 100 * (time.monotonic() - started))


def _collect(harness: Harness, is_strict: bool) -> bool:
    """Says whether that has freed what must not wait for it."""
    if not harness.judges_cycles:
        gc.collect()
        return False
    garbage = unreachable()
    if not garbage:
        return False
    is_late = is_strict or bool(watch_all(arrays_in(garbage)))
    del garbage
    gc.collect()
    return is_late


def is_clean(
    call: Callable[[], object],
    harness: Harness,
    counts: Callable[[], Sequence[int]] = tuple,
    *,
    is_patient: bool = True,
    is_strict: bool = False,
) -> bool:
    """False means that the rule must judge it. `counts` are further numbers that must not rise."""
    if gc.isenabled():
        _collect_earlier_garbage()
    providers, cycles = Providers(), 0
    with new_objects_only(), contextlib.ExitStack() as stack:
        # This empties the free lists, from which a leak would take objects unseen.
        gc.collect()
        _native.open_screen(harness.warmup, harness.quiet_calls, harness.patience * is_patient)
        stack.callback(_native.close_screen)
        while True:
            call()
            cycles += _collect(harness, is_strict)
            pools = _counts.pool_statistics()
            del pools[_POOLS_PEAK :: _POOLS_PEAK + 1]
            verdict = _native.end_call([cycles, *providers.read(0), *counts(), *pools])
            if verdict is not None:
                return verdict
