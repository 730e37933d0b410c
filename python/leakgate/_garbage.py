"""Finds the tensors of a watched program that only the garbage collector will free."""

from __future__ import annotations

import gc
import os
import sys
from typing import TYPE_CHECKING, Any

from ._cycles import cycle_among
from ._messages import Explanation, encode
from ._references import describe, is_tensor

if TYPE_CHECKING:
    from ._agent import Native

_SIGHTINGS_MIN = 3


def _bytes_of(tensor: Any) -> int:
    """Zero if another tensor has the same storage, and so keeps it anyway."""
    if tensor.layout != sys.modules["torch"].strided or tensor.is_meta:
        return 0
    storage = tensor.untyped_storage()
    users = sys.modules["torch"]._C._storage_Use_Count(storage._cdata)
    return int(storage.nbytes()) if users <= 2 else 0


class Garbage:
    def __init__(self, native: Native, shows_samples: bool) -> None:
        self._native, self._shows_samples, self._process = native, shows_samples, os.getpid()
        self.sightings = 0
        """How many searches have found other tensors than the last of their kind."""
        self._seen: list[set[int]] = [set(), set()]
        self._reported_bytes = 0

    def search_young(self) -> None:
        self._note(self._native.garbage(gc.get_objects, 0, 1), is_whole=False)

    def search_all(self) -> None:
        # Taking a reference to each object would copy all the pages that a forked worker shares.
        if os.getpid() == self._process:
            self._note(self._native.garbage(gc.get_objects, None), is_whole=True)

    def _note(self, garbage: list[object], *, is_whole: bool) -> None:
        tensors: list[Any] = [it for it in garbage if is_tensor(it)]
        sizes = {id(it): size for it in tensors if (size := _bytes_of(it))}
        self.sightings += bool(sizes) and sizes.keys() != self._seen[is_whole]
        self._seen[is_whole] = set(sizes)
        total = sum(sizes.values())
        if self.sightings < _SIGHTINGS_MIN or total <= 2 * self._reported_bytes:
            return
        self._reported_bytes = total
        largest = max(tensors, key=lambda it: sizes.get(id(it), 0))
        site, cycle = (
            self._native.site_at(largest.data_ptr()),
            cycle_among(garbage, self._shows_samples),
        )
        what = describe(largest, self._shows_samples)
        explanation = Explanation(
            sites={} if site is None else {site: {"what": what, "shown_at": site}},
            holders=[cycle] if cycle else [],
        )
        self._native.report("garbage", f"{total} {encode(explanation)}")
