"""Tells the user's lines from those of libraries."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import site
import sysconfig

from ._body import Body
from ._messages import Files, Stack

_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_OWN = (os.path.join(os.path.dirname(__file__), ""), "<shim>")
# `<string>` is the code that `namedtuple` and `dataclass` generate.
_LIBRARIES = (*(os.path.join(folder, "") for folder in _FOLDERS), *_OWN, "<frozen ", "<string>")


@functools.lru_cache(maxsize=32)
def _scopes(source: str) -> list[tuple[int, int, str]]:
    """The first line, the last and the name of each function, an outer one before those in it."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    return [(it.lineno, it.end_lineno or 0, it.name) for it in nodes if isinstance(it, kinds)]


class Places:
    def __init__(self, body: Body) -> None:
        code = body.code
        self._body = (code.co_filename, code.co_name, code.co_firstlineno) if code else None
        self.files: Files = {"libraries": list(_LIBRARIES), "own": list(_OWN), "body": self._body}
        self.sources: dict[str, str] = {}
        """The text of each file that has been asked about. A notebook's cell is on no disk."""

    def is_users(self, file: str) -> bool:
        return (self._body is not None and file == self._body[0]) or not (
            file.startswith(_LIBRARIES) or "/site-packages/" in file
        )

    def function(self, stack: Stack) -> str | None:
        """The user's innermost function, for a fingerprint. A lambda counts as its parent."""
        body = (self._body[0], self._body[2]) if self._body else None
        place = next((it for it in stack if self.is_users(it[0])), body)
        if place is None:
            return None
        file, line = place
        if file not in self.sources:
            self.sources[file] = "".join(linecache.getlines(file))
        names = [name for first, last, name in _scopes(self.sources[file]) if first <= line <= last]
        return f"{os.path.basename(file)}:{names[-1] if names else 'module'}"
