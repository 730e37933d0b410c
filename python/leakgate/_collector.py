"""Takes over the cycle collector, to see what only it frees."""

from __future__ import annotations

import gc
import time
from types import TracebackType

from ._cycles import unreachable
from ._references import is_array, is_tensor
from ._storages import Storages, watch_all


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

    def __init__(self) -> None:
        self.storages = Storages()
        self._freezing_took = 0.0
        self._collecting_took = 0.0

    def __enter__(self) -> Collector:
        self._was_enabled, self._was_frozen = gc.isenabled(), gc.get_freeze_count() > 0
        gc.disable()
        self.freeze()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        gc.unfreeze()
        if self._was_frozen:
            gc.freeze()
        if self._was_enabled:
            gc.enable()

    def freeze(self) -> None:
        """A collection passes over what is alive now, which makes it thousands of times quicker."""
        started = time.perf_counter()
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        self._freezing_took, self._collecting_took = time.perf_counter() - started, 0.0

    def end_pass(self) -> tuple[int, int]:
        """Collects, and gives the tensor bytes and the objects that this has freed."""
        self.storages.add(filter(is_tensor, gc.get_objects(0)))
        started = time.perf_counter()
        garbage = unreachable()
        self._collecting_took += time.perf_counter() - started
        objects, watches = len(garbage), watch_all(arrays_in(garbage))
        del garbage
        if objects:
            gc.collect()
        # An import or a leak has left much to go through on each pass.
        if self._collecting_took > 2 * self._freezing_took:
            if len(gc.get_objects()) > 2000:
                self.freeze()
            self._collecting_took = 0.0
        return sum(it.bytes for it in watches.values() if it.is_gone()), objects
