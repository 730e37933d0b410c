"""What this package and `_native` tell each other. `crates/pycheck` has the same types."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Literal, TypedDict

from ._references import Holder

RawPath = list[int]
"""The bytes of a path, which need not be text."""


def raw_path(path: str | os.PathLike[str]) -> RawPath:
    return list(os.fsencode(os.path.abspath(path)))


class TestPlace(TypedDict):
    name: str
    folder: RawPath
    is_repeated: bool


class Files(TypedDict):
    libraries: list[str]
    """How the names of libraries' files start."""
    own: list[str]
    body: tuple[str, str, int] | None
    """Its file, its name and its first line."""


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
    libraries: list[str] = field(default_factory=list)
    files: Files = field(default_factory=lambda: Files(libraries=[], own=[], body=None))
    terminal: int | None = None
    must_grow: bool = False
    test: TestPlace | None = None


@dataclass(kw_only=True)
class Roots:
    """`crates/track/src/python/search` reads this, and makes the next three."""

    tiers: list[list[object]]
    namespaces: list[int]
    skipped: list[int]
    types: list[type]
    types_with_edges: list[int]
    edges: Callable[[object], list[object]]
    graph_rank: Callable[[object], int]


Stack = list[tuple[str, int]]
"""Files and lines, the innermost first."""


class Site(TypedDict):
    number: int
    bytes: float
    blocks: float
    stack: Stack
    sample: object | None
    """One of its objects, or else an object that has one of its blocks for a buffer."""
    buffer_of: int | None
    """In that case, the site of that object."""


class Group(TypedDict):
    """What one long-lived object has gained."""

    root: int
    path: list[object]
    container: int
    """The place of that object in the path."""
    bytes: float
    sites: dict[int, float]
    """For each site, the part of its bytes that this holds."""
    settled_blocks: int
    """Its blocks from sites that have stopped growing."""
    buffer: Site | None
    """Where the container was last enlarged."""


class Search(TypedDict):
    sites: list[Site]
    groups: list[Group]
    unreached: list[object]
    """Some objects of the sites that no root reaches. Those that nothing points to come first."""
    has_lost: bool
    """Nothing points to several of the blocks that no root reaches."""
    is_complete: bool


FaultKind = Literal["deleter", "early-release", "late-release", "error"]


@dataclass(frozen=True)
class Fault:
    """What Python has seen for itself, with no loop."""

    kind: FaultKind
    key: str
    """It goes into the fingerprint, and is never shown."""
    message: str
    notes: list[str]


class SiteLabel(TypedDict):
    what: str
    shown_at: int


@dataclass(kw_only=True)
class Explanation:
    sites: dict[int, SiteLabel] = field(default_factory=dict)
    holders: list[Holder] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    cause: Literal["held", "lost"] | None = None
    help: str | None = None


@dataclass(kw_only=True)
class Evidence:
    faults: list[Fault] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)
    unmeasured: list[str] = field(default_factory=list)
    undecided: str | None = None
    bounded_sites: list[int] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    growth: Explanation = field(default_factory=Explanation)
    cycle: Explanation = field(default_factory=Explanation)


def encode(message: Settings | Evidence | Explanation) -> str:
    # A file's name may hold bytes that are no text.
    return json.dumps(asdict(message), ensure_ascii=False).encode(errors="replace").decode()
