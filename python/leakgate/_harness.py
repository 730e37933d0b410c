"""What a check must know of the code that calls the body."""

from __future__ import annotations

from ._messages import Group, Stack
from ._roots import Named


class Harness:
    """This one is for a user's own call. A test suite has one that leaves out what pytest keeps."""

    judges_cycles = True
    warmup, quiet_calls = 2, 4
    """A screening leaves out so many calls, and then wants so many that keep nothing."""
    patience = 0.5
    """For so many seconds, it waits for a cache to fill."""
    warmup_option = "a `warmup`"

    def roots(self) -> list[Named]:
        return []

    def has_made(self, stack: Stack) -> bool:
        return False

    def holds(self, group: Group) -> bool:
        return False


DIRECT = Harness()
