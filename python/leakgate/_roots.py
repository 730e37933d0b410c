"""Where the search for holders starts."""

from __future__ import annotations

import atexit
import gc
import inspect
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ._messages import Roots
from ._references import graph_rank, has_hidden_references, hidden_references

Named = tuple[str | None, object]
"""A variable's name and its value, or a namespace with no name."""

EXIT_CALLBACKS = "atexit callbacks"


class Variable(NamedTuple):
    name: str
    function: str | None


def _frames() -> Iterator[FrameType]:
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame is not None:
            if frame.f_globals.get("__package__") != __package__:
                yield frame
            frame = frame.f_back


def _variables(frame: FrameType) -> list[Named]:
    variables, code = frame.f_locals, frame.f_code
    named: list[Named] = list(variables.items())
    # Before Python 3.13 a function's frame keeps that copy, and so all that is in it.
    is_copy = type(variables) is dict and code.co_flags & inspect.CO_OPTIMIZED
    if (
        is_copy
        and frame.f_trace is None
        and not sys.getprofile()
        and sys.getrefcount(variables) <= 3
    ):
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return named


def _function_of(frame: FrameType) -> str | None:
    code = frame.f_code
    # Python 3.10 has no qualified name.
    name: str = getattr(code, "co_qualname", code.co_name)
    return name if code.co_flags & inspect.CO_OPTIMIZED else None


def _exit_callbacks() -> list[object]:
    """`atexit` has no way to list them, but `unregister` compares its argument with each."""
    callbacks: list[object] = []

    class Collector:
        def __eq__(self, callback: object) -> bool:
            callbacks.append(callback)
            return False

    atexit.unregister(Collector())  # type: ignore[arg-type]
    return callbacks


def named_by(function: Any) -> list[Named]:
    """What the body itself names makes the best start of a path."""
    named: list[Named] = []
    whole = ("body", function)
    if isinstance(function, MethodType):
        named.append(("self", function.__self__))
        function = function.__func__
    function = inspect.unwrap(function)
    if isinstance(function, FunctionType):
        named += zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        named.append((None, function.__globals__))
    return [*named, whole]


def _all_types() -> list[type]:
    found: dict[int, type] = {}
    pending: list[type] = [object]
    while pending:
        kind = pending.pop()
        if id(kind) not in found:
            found[id(kind)] = kind
            pending += type.__subclasses__(kind)
    return list(found.values())


def _namespace_of(module: object) -> object:
    """`vars` would load a lazy module."""
    referents = gc.get_referents(module) if issubclass(type(module), ModuleType) else []
    return next((it for it in referents if type(it) is dict), module)


def roots_of(first: list[Named]) -> tuple[Roots, list[Variable | None]]:
    """With the variable of each, through all the tiers. They start with `first`."""
    modules = sys.modules.copy()
    own = [modules.pop(name) for name in list(modules) if name.split(".")[0] == __package__]
    running = [(pair, _function_of(frame)) for frame in _frames() for pair in _variables(frame)]
    running.append(((EXIT_CALLBACKS, _exit_callbacks()), None))
    tiers: list[list[Named]] = [
        first,
        [(None, module) for module in modules.values()],
        [pair for pair, _ in running],
    ]
    # pytest's loader leads to all of its session, from any module that it has rewritten.
    namespaces = [_namespace_of(module) for module in modules.values()]
    loaders = [it.get("__loader__") for it in namespaces if type(it) is dict]
    types = _all_types()
    roots = Roots(
        tiers=[[value for _, value in tier] for tier in tiers],
        namespaces=list(map(id, namespaces)),
        skipped=[*map(id, own + loaders), *(id(_namespace_of(module)) for module in own)],
        types=types,
        types_with_edges=[id(kind) for kind in types if has_hidden_references(kind)],
        edges=hidden_references,
        graph_rank=graph_rank,
    )
    names: list[tuple[str | None, str | None]] = [(name, None) for name, _ in tiers[0] + tiers[1]]
    names += [(name, function) for (name, _), function in running]
    return roots, [None if name is None else Variable(name, function) for name, function in names]
