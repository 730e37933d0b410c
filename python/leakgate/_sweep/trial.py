"""Runs one case under the oracles: survivors, cycles that hold tensors, and reference counts."""

from __future__ import annotations

import functools
import gc
import inspect
import itertools
import linecache
import os
import sys
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any, Literal

from .. import _native, _screening
from .._check import Run
from .._collector import arrays_in
from .._cycles import unreachable
from .._harness import Harness
from .._options import Options
from .._storages import is_numpy_array, watch_all
from . import references
from .case import FILE, NO_CALL, Case

# From Python 3.12 a count this high never changes.
_IMMORTAL = 1 << 30
# A call may take the cube of a number.
_LARGE, _LARGE_SIZE = 100, 100_000
_SPARE_REFERENCES = 1 << 13


class NotJudgedError(Exception):
    """Its arguments cannot be made, or it has hit the limit on memory."""


@dataclass(frozen=True)
class Symptom:
    sort: Literal["survivors", "cycle", "gained-references", "lost-references"]
    keys: list[str]
    """Two symptoms that share one are taken for one fault."""
    drifting: str | None = None
    """The expression whose reference count drifts."""
    place: str | None = None
    """What is at fault, where no allocation's stack says so."""


class _Sweep(Harness):
    quiet_calls = 2
    patience = 0.2


@functools.lru_cache(maxsize=256)
def _compiled(statement: str) -> CodeType:
    return compile(statement, "<constant>", "exec")


def is_mortal(value: object) -> bool:
    return sys.getrefcount(value) < _IMMORTAL


def _is_large(value: Any) -> bool:
    """Python's integers, which an array of objects has, may take any time to work out."""
    if is_numpy_array(value):
        value = sys.modules["numpy"].asarray(value)
        is_integer = value.dtype.kind in "iu" and value.size > 0
        is_large = value.size > _LARGE_SIZE or (is_integer and value.max() > _LARGE)
        return bool(is_large or value.dtype.hasobject)
    if isinstance(value, (list, tuple)):
        return any(map(_is_large, value[:16]))
    return type(value) in (int, float) and abs(value) > _LARGE


def _is_out_of_memory(error: Exception) -> bool:
    """PyTorch's CPU allocator has no exception of its own."""
    is_torch = type(error) is RuntimeError and "alloc" in str(error)
    return is_torch or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


class Trial:
    def __init__(
        self,
        case: Case,
        namespace: dict[str, Any],
        singletons: dict[str, object],
        beat: Callable[[], object],
        head: str = "",
    ) -> None:
        """`head` is what a script has before the case, so that lines have its numbers."""
        self.case, self._beat, self._has_hit_limit = case, beat, False
        functions, own = case.functions(), dict(namespace)
        linecache.cache[FILE] = (0, None, (head + functions).splitlines(keepends=True), FILE)
        try:
            for constant in case.constants:
                exec(_compiled(constant), own)
            exec(compile("\n" * head.count("\n") + functions, FILE, "exec"), own)
            self._arguments, self._call = own["arguments"], own["call"]
            pairs = list(zip(self._arguments(), self._arguments(), strict=True))
        except Exception as error:
            raise NotJudgedError from error
        self.is_large = any(_is_large(value) for value, _ in pairs)
        self._first_line_of_call = self._call.__code__.co_firstlineno
        shared = {f"arguments()[{at}]": it for at, (it, again) in enumerate(pairs) if it is again}
        self._watched = singletons | {key: it for key, it in shared.items() if is_mortal(it)}
        self._counts: list[int] = []
        self._changes = 0
        # A check takes the user's file from here.
        self.__wrapped__, self.__signature__ = self._call, inspect.Signature()

    def run(self) -> None:
        self._beat()
        try:
            self._call(*self._arguments())
        except Exception as error:
            self._has_hit_limit |= _is_out_of_memory(error)

    __call__ = run

    def _reference_counts(self) -> list[int]:
        return list(map(sys.getrefcount, self._watched.values()))

    def _count_changes(self) -> tuple[int]:
        counts = self._reference_counts()
        self._changes += counts != self._counts
        self._counts = counts
        return (self._changes,)

    def protect(self) -> None:
        """A call that drops references which it does not own must not free their object."""
        for value in self._watched.values():
            if sys.getrefcount(value) < _SPARE_REFERENCES // 2:
                _native.add_references(value, _SPARE_REFERENCES)

    def _is_screened_clean(
        self, counts: Callable[[], Sequence[int]] = tuple, *, is_patient: bool = False
    ) -> bool:
        is_clean = _screening.is_clean(self.run, _Sweep(), counts, is_patient=is_patient)
        if self._has_hit_limit:
            raise NotJudgedError
        return is_clean

    def symptom(self, seen: Container[str]) -> Symptom | None:
        if self._is_screened_clean(self._count_changes):
            return None
        # Memory comes first, since an array that is kept has a reference to its dtype.
        if not self._is_screened_clean():
            if found := self._survivors() or self._cycle():
                return found
            if not self._is_screened_clean(is_patient=True):
                return Symptom("survivors", [f"{self.case.family} has no site"])
        return self._drift(seen)

    def _survivors(self) -> Symptom | None:
        with Run(self, {"passes": 16}).passes(collects_first=False) as session:
            sites = session.suspects()
        keys = []
        for native, stack in sites:
            line = next((line for file, line in stack if file == FILE), 0)
            if line >= self._first_line_of_call or self.case.template == NO_CALL:
                keys.append(f"{native} {[it for it in stack[:1] if it[0] != FILE]}")
        # Where an argument was made says nothing of what has kept it.
        return (
            Symptom("survivors", keys or [f"{self.case.family} keeps an argument"])
            if sites
            else None
        )

    def _cycle(self) -> Symptom | None:
        gc.collect()
        self.run()
        garbage = unreachable()
        if not watch_all(arrays_in(garbage)):
            return None
        functions = (it.__code__ for it in garbage if type(it) is FunctionType)
        codes = [*functions, *(it.f_code for it in garbage if type(it) is FrameType)]
        theirs = (it for it in codes if not it.co_filename.startswith("<"))
        places = {f"{os.path.basename(it.co_filename)}:{it.co_name}" for it in theirs}
        place = min(places, default=self.case.family)
        return Symptom("cycle", [f"cycle {place}"], place=place)

    def _drift(self, seen: Container[str]) -> Symptom | None:
        """One that is seen already hides no other."""
        found, watched = None, list(self._watched.values())
        # What makes an argument has cases of its own.
        both = (references.drifts(it, watched) for it in (self.run, self._arguments))
        for (name, value), drift, usual in zip(self._watched.items(), *both, strict=True):
            if drift != usual:
                sort: Any = "gained-references" if drift > usual else "lost-references"
                place = references.place_of_drift(self._arguments, self._call, value, usual)
                place = place or self.case.family
                found = Symptom(sort, [f"{place} {sort}"], name, place)
                if found.keys[0] not in seen:
                    break
        return found

    def check(self, symptom: Symptom) -> int:
        """The full rule. It gives the passes, and the command takes the report from `_native`."""
        options: Options = {"max_time": 4, "passes": 4096}
        if name := symptom.drifting:
            value, sign = self._watched[name], 1 if symptom.sort == "gained-references" else -1
            _native.add_references(value, 128 * _SPARE_REFERENCES)
            start, usual = sys.getrefcount(value), references.drifts(self._arguments, [value])[0]
            calls = itertools.count()
            options["counters"] = {
                "references": lambda: sign * (sys.getrefcount(value) - start - usual * next(calls))
            }
        return Run(self, options).report().passes
