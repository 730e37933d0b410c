"""A user's own catalogue: a Python file with a list `CALLS` of calls, each as a string."""

from __future__ import annotations

import ast
import functools
import inspect
import os
import sys
import tokenize
from collections import defaultdict
from typing import Any

from .case import Case, arguments_of
from .catalogue import BadCatalogueError, Catalogue

_EXAMPLE = "CALLS = [\"json.loads('[1, 2]')\"]"


def _case_of(text: object) -> Case:
    if not isinstance(text, str):
        raise BadCatalogueError(f"`CALLS` has a `{type(text).__name__}`; write {_EXAMPLE}")
    try:
        call = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise BadCatalogueError(f"`{text}` in `CALLS` is no expression: {error}") from None
    if not isinstance(call, ast.Call):
        raise BadCatalogueError(
            f"`{text}` in `CALLS` is no call; write each in quotes, as in {_EXAMPLE}"
        )
    keywords = {it.arg: ast.unparse(it.value) for it in call.keywords if it.arg}
    if len(keywords) < len(call.keywords) or any(isinstance(it, ast.Starred) for it in call.args):
        raise BadCatalogueError(f"`{text}` in `CALLS` has `*`; spell each argument out")
    callee = ast.unparse(call.func)
    callee = f"({callee})" if isinstance(call.func, ast.Lambda) else callee
    return Case(callee, callee, arguments_of(list(map(ast.unparse, call.args)), keywords))


def _check_names(case: Case, namespace: dict[str, Any]) -> None:
    """A typing mistake would pass for an error path."""
    for source in (case.callee, *(it.source for it in case.arguments)):
        try:
            value = eval(source, namespace)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise BadCatalogueError(f"`{source}` in `CALLS` raises {problem}") from None
        if source is case.callee and not callable(value):
            raise BadCatalogueError(f"`{source}` in `CALLS` cannot be called")
    try:
        signature = inspect.signature(eval(case.callee, namespace))
    except (TypeError, ValueError):
        return
    keywords = {it.keyword: None for it in case.arguments if it.keyword}
    try:
        signature.bind(*(it for it in case.arguments if not it.keyword), **keywords)
    except TypeError as error:
        raise BadCatalogueError(f"a call of `{case.callee}` in `CALLS` is wrong: {error}") from None


def load(path: str, namespace: dict[str, Any]) -> Catalogue:
    """It runs the file in `namespace`."""
    folder = os.path.dirname(path)
    sys.path.insert(0, folder)
    try:
        with tokenize.open(path) as file:
            tree = ast.parse(file.read(), path)
        exec(compile(tree, path, "exec", dont_inherit=True), namespace)
    except (Exception, SystemExit) as error:
        raise BadCatalogueError(f"cannot run `{path}`: {type(error).__name__}: {error}") from None
    calls = namespace.get("CALLS")
    if not isinstance(calls, (list, tuple)) or not calls:
        raise BadCatalogueError(f"`{path}` has no list of calls, such as {_EXAMPLE}")
    cases = defaultdict[str, list[Case]](list)
    for case in map(_case_of, calls):
        cases[case.family].append(case)
    first = [it for it in tree.body if getattr(it, "module", None) == "__future__"]
    rest = [it for it in tree.body if it not in first]
    search_path = f"import sys\n\nsys.path.insert(0, {folder!r})"

    def checked(name: str, device: str) -> list[Case]:
        for case in cases[name]:
            _check_names(case, namespace)
        return cases[name]

    return Catalogue(
        title=os.path.basename(path),
        prelude="\n".join([*map(ast.unparse, first), search_path, *map(ast.unparse, rest)]),
        entries={name: functools.partial(checked, name) for name in cases},
    )
