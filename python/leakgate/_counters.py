"""A user's own counters, and the reference counts of watched objects."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence

from . import _native
from ._messages import Fault

# Spare references, so that code which drops too many gives a finding and no crash.
_SPARE = 1 << 20
# From Python 3.12 a count this high never changes.
_IMMORTAL = 1 << 30


class Counters:
    def __init__(self, own: Mapping[str, Callable[[], int]], watched: Sequence[object]) -> None:
        self._own = dict(own)
        self._watched: dict[str, object] = {}
        self.unwatched: list[str] = []
        for place, obj in enumerate(watched):
            name = f"watch[{place}] ({type(obj).__name__})"
            if sys.getrefcount(obj) >= _IMMORTAL:
                self.unwatched.append(f"{name}, which is immortal")
            else:
                self._watched[name] = obj
        self._spare = [[obj] * _SPARE for obj in self._watched.values()]
        self._first: list[int] = []
        self._latest: list[int] = []

    @property
    def names(self) -> list[str]:
        return [*map(str, self._own), *(f"references to {name}" for name in self._watched)]

    def _read_own(self, name: str) -> int:
        reading = self._own[name]()
        if not hasattr(reading, "__index__"):
            raise TypeError(f"the counter `{name}` must give a whole number, and gave {reading!r}")
        number = operator.index(reading)
        if not -(2**63) <= number < 2**63:
            raise ValueError(f"the counter `{name}` must fit 64 bits, and gave {number}")
        return number

    def read(self) -> list[int]:
        self._latest = [sys.getrefcount(obj) - _SPARE for obj in self._watched.values()]
        self._first = self._first or self._latest
        return [*map(self._read_own, self._own), *self._latest]

    def read_with_losses(self) -> list[int]:
        """For a screening, to which only a rise means anything."""
        return [*self.read(), *(-count for count in self._latest)]

    @property
    def has_run_out(self) -> bool:
        return any(count < -_SPARE // 2 for count in self._latest)

    def faults(self) -> list[Fault]:
        """Its spares are ours, so a count below zero is certain."""
        return [
            Fault(
                kind="early-release",
                key=name,
                message=f"{name} has lost {first - last:,} references that nobody owned",
                notes=["look for a `Py_DECREF` of a borrowed or stolen reference"],
            )
            for name, first, last in zip(self._watched, self._first, self._latest, strict=False)
            if last < 0
        ]

    def close(self) -> None:
        for obj, first in zip(self._watched.values(), self._first, strict=False):
            _native.add_references(obj, max(0, first + _SPARE + 2 - sys.getrefcount(obj)))
        self._spare.clear()
