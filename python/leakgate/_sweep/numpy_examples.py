"""Takes calls out of NumPy's docstrings and tests. It reads their source, and runs none of it."""

from __future__ import annotations

import ast
import contextlib
import doctest
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .case import CALL, METHOD, Case, arguments_of

_FILES = (
    "load save savez savez_compressed loadtxt savetxt genfromtxt fromregex fromfile tofile dump"
)
_FILES += " memmap open_memmap DataSource npyio format fromtextfile openfile"
_TOOLS = "test testing tests f2py distutils info show_config show_runtime get_include introspect"
_GLOBAL_STATE = "seterr seterrcall setbufsize set_printoptions set_default_printstyle seed"
_GLOBAL_STATE += (
    " set_state set_bit_generator add_docstring add_newdoc set_display masked_print_option"
)
_UNSAFE = "as_strided ctypes ctypeslib cffi refcheck buffer strides"
LEFT_OUT = frozenset(f"{_FILES} {_TOOLS} {_GLOBAL_STATE} {_UNSAFE}".split())

_PURE = "abs bool bytearray bytes complex dict Ellipsis float int iter len list max memoryview min"
_BUILTINS = frozenset(f"{_PURE} object range set slice str sum tuple zip".split())
_NODES_MAX = 150

Variables = dict[str, ast.expr]


class _UnusableError(Exception):
    pass


def is_left_out(name: str) -> bool:
    return name in LEFT_OUT or name.startswith("_")


def _inlined(node: Any, variables: Variables) -> Any:
    """A copy with each variable's expression in its place, which then names only `np`."""
    if isinstance(node, list):
        return [_inlined(it, variables) for it in node]
    if isinstance(node, ast.Name):
        if node.id not in variables and node.id not in _BUILTINS:
            raise _UnusableError
        return variables.get(node.id, node)
    if isinstance(node, ast.Constant) or not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Lambda):
        variables = variables | {it.arg: ast.Name(it.arg) for it in node.args.args}
    name = getattr(node, "attr", None) or (isinstance(node, ast.keyword) and (node.arg or "_"))
    if (name and is_left_out(name)) or isinstance(node, (ast.Starred, ast.comprehension)):
        raise _UnusableError
    return type(node)(**{key: _inlined(it, variables) for key, it in ast.iter_fields(node)})


def _path_of(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return (start := _path_of(node.value)) and f"{start}.{node.attr}"
    return "np" if isinstance(node, ast.Name) and node.id == "np" else None


@functools.cache
def resolved(path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split(".")[1:], np)
    except AttributeError:
        return None


def family_of(path: str) -> str:
    owner, _, method = path.rpartition(".")
    if isinstance(resolved(path), np.ufunc):
        return "np.ufunc"
    if owner in ("np.random", "np.random.Generator", "np.random.RandomState"):
        return "np.random"
    return f"np.ufunc.{method}" if isinstance(resolved(owner), np.ufunc) else path


def _case_of(call: ast.Call) -> tuple[str, Case] | None:
    positional = list(map(ast.unparse, call.args))
    keywords = {it.arg or "": ast.unparse(it.value) for it in call.keywords}
    if path := _path_of(call.func):
        if not callable(resolved(path)) or resolved(path) is np.ndarray:
            return None
        return path, Case(family_of(path), path, arguments_of(positional, keywords), CALL)
    if not isinstance(call.func, ast.Attribute):
        return None
    receiver, method = call.func.value, call.func.attr
    maker = isinstance(receiver, ast.Call) and _path_of(receiver.func)
    if maker == "np.random.default_rng":
        maker = "np.random.Generator"
    if not (maker and isinstance(resolved(maker), type) and hasattr(resolved(maker), method)):
        maker = hasattr(np.ndarray, method) and "np.ndarray"
    arguments = arguments_of([ast.unparse(receiver), *positional], keywords)
    name = f"{maker}.{method}"
    return (name, Case(family_of(name), method, arguments, METHOD)) if maker else None


def _calls_in(statement: ast.stmt, variables: Variables) -> Iterator[ast.Call]:
    """Indexing counts as a call of its method."""
    for node in ast.walk(statement):
        try:
            if isinstance(node, ast.Call):
                yield _inlined(node, variables)
            elif isinstance(node, ast.Subscript):
                target, key = _inlined([node.value, node.slice], variables)
                key = ast.Subscript(ast.Attribute(ast.Name("np"), "s_"), key)
                if isinstance(statement, ast.Assign) and node in statement.targets:
                    value = _inlined(statement.value, variables)
                    yield ast.Call(ast.Attribute(target, "__setitem__"), [key, value], [])
                elif isinstance(target, (ast.Call, ast.Attribute)):
                    yield ast.Call(ast.Attribute(target, "__getitem__"), [key], [])
        except _UnusableError:
            continue


def _bind(target: ast.expr, value: ast.expr, variables: Variables) -> None:
    if isinstance(target, ast.Name):
        try:
            new = _inlined(value, variables)
            if sum(1 for _ in ast.walk(new)) > _NODES_MAX:
                raise _UnusableError
            variables[target.id] = new
        except _UnusableError:
            variables.pop(target.id, None)


def _bind_import(statement: ast.Import | ast.ImportFrom, variables: Variables) -> None:
    for it in statement.names:
        module = getattr(statement, "module", None)
        first, *rest = (f"{module}.{it.name}" if module else it.name).split(".")
        if first == "numpy" and not any(map(is_left_out, rest)) and it.name != "*":
            rest = rest if module or it.asname else []
            path = ast.parse(".".join(["np", *rest]), mode="eval").body
            variables[it.asname or it.name.split(".")[0]] = path


def _cases_in(body: Iterable[ast.stmt], variables: Variables) -> Iterator[tuple[str, Case]]:
    for statement in body:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            _bind_import(statement, variables)
        elif isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            yield from _cases_in(statement.body, dict(variables))
        elif isinstance(statement, (ast.For, ast.With, ast.If, ast.Try)):
            if isinstance(statement, ast.For) and getattr(statement.iter, "elts", None):
                _bind(statement.target, statement.iter.elts[0], variables)  # type: ignore[attr-defined]
            yield from _cases_in(statement.body, variables)
        else:
            yield from filter(None, map(_case_of, _calls_in(statement, variables)))
            if isinstance(statement, ast.Assign):
                _bind(statement.targets[0], statement.value, variables)


def in_source(source: str | bytes) -> Iterator[tuple[str, Case]]:
    """Each with the name of its callable."""
    with contextlib.suppress(SyntaxError):
        yield from _cases_in(ast.parse(source).body, {"np": ast.Name("np")})


def in_docstring(text: str) -> Iterator[tuple[str, Case]]:
    with contextlib.suppress(ValueError):
        yield from in_source(
            "".join(it.source for it in doctest.DocTestParser().get_examples(text))
        )
