"""Follows the memory of tensors, which may outlive the objects that name it."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ._references import is_storage, is_tensor


class Watch(NamedTuple):
    identity: int
    """No other live watch has it, unless it is on the same memory."""
    bytes: int
    is_gone: Callable[[], bool]


def is_numpy_array(obj: object) -> bool:
    return issubclass(type(obj), getattr(sys.modules.get("numpy"), "ndarray", ()))


@functools.cache
def _storage_reference() -> Any:
    from torch.multiprocessing.reductions import StorageWeakRef

    return StorageWeakRef


def watch(array: Any) -> Watch | None:
    """For a tensor it is on the storage, and else on the object that owns the elements."""
    # Sparse tensors have no one storage, and some arrays take no weak reference.
    with contextlib.suppress(Exception):
        if is_tensor(array):
            storage = (getattr(array, "untyped_storage", None) or array.storage)()
            size = 0 if array.is_meta else storage.size() * storage.element_size()
            reference = _storage_reference()(storage)
            return Watch(reference.cdata, size, reference.expired)
        if is_storage(array):
            storage = getattr(array, "_untyped_storage", array)
            reference = _storage_reference()(storage)
            return Watch(reference.cdata, storage.nbytes(), reference.expired)
        while is_numpy_array(array) and is_numpy_array(array.base):
            array = array.base
        owner = weakref.ref(array)
        return Watch(id(owner), int(getattr(array, "nbytes", 0)), lambda: owner() is None)
    return None


def watch_all(arrays: Iterable[object]) -> dict[int, Watch]:
    return {it.identity: it for it in map(watch, arrays) if it is not None and it.bytes}


class Storages:
    """Those of the tensors that it has been shown, for as long as they live."""

    def __init__(self) -> None:
        self._watches: dict[int, Watch] = {}
        self._bytes = 0
        self._credit = 0

    def add(self, tensors: Iterable[object]) -> None:
        for identity, new in watch_all(tensors).items():
            if identity not in self._watches:
                self._watches[identity] = new
                self._bytes += new.bytes
                self._credit += 4

    def read(self) -> tuple[int, int]:
        """Bytes and storages. Many are asked less often, so that a leak costs linear time. That
        can only raise single readings, which the rule allows for."""
        self._credit += 256
        if self._credit >= len(self._watches):
            self._credit = 0
            for gone in [it for it in self._watches.values() if it.is_gone()]:
                self._bytes -= self._watches.pop(gone.identity).bytes
        return self._bytes, len(self._watches)
