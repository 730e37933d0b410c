"""Takes over the cycle collector, to see what only it frees."""

from __future__ import annotations

import contextlib
import gc
import os
import time
from collections.abc import Callable, Iterator

from ._cycles import unreachable
from ._references import is_array, is_tensor
from ._storages import Storages, watch_all

# Python 3.12 keeps some hundreds of immortal objects there, with no call of `freeze`.
_FROZEN_BY_PYTHON_MAX = 2000
_child_collects = _was_frozen = False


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


def _is_heap_frozen() -> bool:
    """Either count walks its objects, so it asks for the one that was short the last time."""
    global _was_frozen
    if not _was_frozen or len(gc.get_objects()) > _FROZEN_BY_PYTHON_MAX:
        _was_frozen = gc.get_freeze_count() > _FROZEN_BY_PYTHON_MAX
    return _was_frozen


@contextlib.contextmanager
def new_objects_only() -> Iterator[None]:
    """Inside it, a collection passes over what is alive now, and so takes microseconds."""
    global _child_collects
    was_enabled, was_frozen = gc.isenabled(), _is_heap_frozen()
    _child_collects = was_enabled
    gc.disable()
    gc.freeze()
    try:
        yield
    finally:
        _child_collects = False
        if not was_frozen:
            gc.unfreeze()
        if was_enabled:
            gc.enable()


class Collector:
    """Under `new_objects_only`, it collects cycles at the end of each pass."""

    def __init__(self, inspect: Callable[[list[object], list[object]], None]) -> None:
        """`inspect` is shown each pass's garbage and its arrays, before they are freed."""
        self._inspect = inspect
        self.storages = Storages()
        self._freezing_took = 0.0
        self._collecting_took = 0.0

    def freeze(self) -> None:
        """Collects the whole heap, and has later collections pass over what is left."""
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
