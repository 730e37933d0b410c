"""Takes over the cycle collector, to see what only it frees."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable
from types import TracebackType

from ._cycles import unreachable
from ._references import is_array, is_tensor
from ._storages import Storages, watch_all

_child_collects = False


def _restore_in_child() -> None:
    """Nothing ends a pass in a forked worker, so it needs the collector back."""
    if _child_collects:
        gc.enable()


os.register_at_fork(after_in_child=_restore_in_child)


def arrays_in(garbage: list[object]) -> list[object]:
    """The collector lists neither NumPy's arrays nor the tuples and dicts that hold only those."""
    found, pending = [], list(garbage)
    while pending:
        obj = pending.pop()
        if is_array(obj):
            found.append(obj)
        pending.extend(child for child in gc.get_referents(obj) if not gc.is_tracked(child))
    return found


class Collector:
    """Inside it, cycles are collected at the end of each pass and at no other time."""

    def __init__(self, inspect: Callable[[list[object], list[object]], None]) -> None:
        """`inspect` is shown each pass's garbage and its arrays, before they are freed."""
        self._inspect = inspect
        self.storages = Storages()
        self._freezing_took = 0.0
        self._collecting_took = 0.0

    def __enter__(self) -> Collector:
        global _child_collects
        self._was_enabled, frozen = gc.isenabled(), gc.get_freeze_count()
        _child_collects = self._was_enabled
        gc.disable()
        # Python 3.12 keeps its immortal objects among the frozen ones, with no call of `freeze`.
        self._was_frozen = frozen > self.freeze()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        global _child_collects
        _child_collects = False
        gc.unfreeze()
        if self._was_frozen:
            gc.freeze()
        if self._was_enabled:
            gc.enable()

    def freeze(self) -> int:
        """A collection passes over what is alive now, which makes it thousands of times quicker.
        Gives how many objects the interpreter freezes by itself."""
        started = time.perf_counter()
        gc.unfreeze()
        gc.collect()
        immortal = gc.get_freeze_count()
        gc.freeze()
        self._freezing_took, self._collecting_took = time.perf_counter() - started, 0.0
        return immortal

    def end_pass(self) -> tuple[int, int]:
        """Collects, and gives the tensor bytes and the objects that this has freed."""
        self.storages.add(filter(is_tensor, gc.get_objects(0)))
        started = time.perf_counter()
        garbage = unreachable()
        self._collecting_took += time.perf_counter() - started
        arrays = arrays_in(garbage)
        objects, watches = len(garbage), watch_all(arrays)
        if objects:
            self._inspect(garbage, arrays)
        del garbage, arrays
        if objects:
            gc.collect()
        # An import or a leak has left much to go through on each pass.
        if self._collecting_took > 2 * self._freezing_took:
            if len(gc.get_objects()) > 2000:
                self.freeze()
            self._collecting_took = 0.0
        return sum(it.bytes for it in watches.values() if it.is_gone()), objects
