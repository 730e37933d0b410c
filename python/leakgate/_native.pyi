from collections.abc import Sequence
from typing import final

from ._messages import Roots, Search, Stack

@final
class Tap:
    def __new__(cls, capsule: object) -> Tap: ...
    @property
    def address(self) -> int: ...
    @property
    def is_versioned(self) -> bool: ...
    @property
    def calls(self) -> int: ...
    def capsule(self, flaw: str | None = None) -> object: ...
    def release(self) -> None: ...

def open_session(settings: str, /) -> None: ...
def next_pass(
    pools: Sequence[int],
    objects: int,
    storages: tuple[int, int],
    libraries: Sequence[int],
    own: Sequence[int],
    collected: tuple[int, int],
    /,
) -> bool:
    """Ends the pass that has just run, if any, and says whether another is wanted."""

def readings() -> str: ...
def judge() -> bool:
    """Call it once the passes are over. Says whether any site is suspect."""

def suspects() -> list[tuple[int, Stack]]:
    """For each such site, the largest first, a hash of its native stack and its Python stack."""

def search(roots: Roots, /) -> Search: ...
def conclude(evidence: str, /) -> str: ...
def close_session() -> None: ...
def open_screen(warmup: int, quiet_min: int, patience: float, /) -> None: ...
def end_call(counts: Sequence[int], /) -> bool | None:
    """Whether the body is clean. `None` asks for another call."""

def close_screen() -> None: ...
def attach(running: int, first_base: int, second_base: int, own: int, /) -> bool:
    """Takes the addresses of code objects, and says whether frames can be read."""

def site_of(object: object, /) -> tuple[int, Stack] | None:
    """The number and the Python stack of the site that made an object, if it is tracked."""

def unmatched(test_and_fingerprints: str, /) -> list[str]:
    """A warning for each entry of the test in `leakgate.toml` that has none of them."""

def add_known(folder_root_and_entry: str, /) -> str:
    """Appends to `leakgate.toml`, and gives its path."""

def add_references(object: object, count: int, /) -> None:
    """Makes up for references that the code under test has dropped and never owned."""
