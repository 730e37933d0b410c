"""What this package and `_native` tell each other. `native/src/messages.rs` has the same types."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from ._references import Frame, Holder

RawPath = list[int]
"""The bytes of a path, which need not be text."""


def raw_path(path: str | os.PathLike[str]) -> RawPath:
    return list(os.fsencode(os.path.abspath(path)))


class TestPlace(TypedDict):
    name: str
    folder: RawPath


@dataclass(kw_only=True)
class Settings:
    warmup: int = 0
    passes: int | None = None
    min_time: float | None = None
    max_time: float | None = None
    max_retained: int | None = None
    max_peak: int | None = None
    strict: bool = False
    report: RawPath | None = None
    counters: list[str] = field(default_factory=list)
    must_grow: bool = False
    test: TestPlace | None = None


@dataclass(frozen=True)
class Growth:
    resource: str
    bytes_per_pass: float | None
    count_per_pass: float | None


@dataclass(frozen=True)
class Verdict:
    growth: list[Growth]
    cycle: Literal["storages", "python-objects"] | None
    """What reference cycles keep until a collection."""
    period: int
    """The passes between two steps of the rarest leak."""


FaultKind = Literal["deleter", "early-release", "late-release", "error"]


@dataclass(frozen=True)
class Fault:
    """What Python has seen for itself, with no loop."""

    kind: FaultKind
    key: str
    """It goes into the fingerprint, and is never shown."""
    message: str
    notes: list[str]


class Origin(TypedDict):
    what: str
    frames: list[Frame]
    bytes: float
    blocks: float


@dataclass(kw_only=True)
class Explanation:
    objects: list[Origin] = field(default_factory=list)
    heap: list[Origin] = field(default_factory=list)
    descriptors: list[Origin] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    help: str | None = None
    is_no_cache: bool = False


@dataclass(kw_only=True)
class Evidence:
    faults: list[Fault] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)
    undecided: str | None = None
    growth: Explanation = field(default_factory=Explanation)
    cycle: Explanation = field(default_factory=Explanation)
