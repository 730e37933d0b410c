"""What libraries say of the pools that they manage themselves.

A provider is a module here with `LIBRARY`, the module that it needs, `NAME`, for reports, and
`bytes_in_use`, which is given that module. Importing the library is up to the code under test.
"""

from __future__ import annotations

import sys

from . import arrow, jax

_ALL = (arrow, jax)


class Providers:
    def __init__(self) -> None:
        self.names: list[str] = [provider.NAME for provider in _ALL]
        self._latest: list[int] = []
        self._passes_to_skip = 0

    def read(self, passes: int) -> list[int]:
        """A leak can make a reading slow, so they come ever further apart."""
        self._passes_to_skip -= 1
        if self._passes_to_skip < 0:
            self._passes_to_skip = passes // 128
            libraries = [(it, sys.modules.get(it.LIBRARY)) for it in _ALL]
            self._latest = [it.bytes_in_use(library) if library else 0 for it, library in libraries]
        return self._latest
