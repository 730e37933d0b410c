"""What a sweep must be told of a library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .case import Case


class BadCatalogueError(Exception):
    """The user's file is at fault."""


@dataclass(kw_only=True)
class Catalogue:
    title: str
    prelude: str
    """The imports that every case may rely on."""
    entries: dict[str, Callable[[str], Sequence[Case]]]
    """For each callable, what gives its cases on a device."""
    helpers: dict[str, str] = field(default_factory=dict)
    """Definitions by name. A script has those that its case names."""
    keywords: dict[str, Sequence[str]] = field(default_factory=dict)
    """Keyword arguments that a mutation may add, with their usual values."""
    shared_contexts: Sequence[str] = ()
    """Those that every callable handles with the same code. What leaks only there is one fault."""
    is_unsafe: Callable[[Case], bool] = lambda case: False
    """Whether the callee is documented to trust its arguments, which are then never mutated."""
    device: Callable[[], str] = lambda: "cpu"
