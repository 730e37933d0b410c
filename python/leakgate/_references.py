"""What an object refers to, also through autograd, and how to say so."""

from __future__ import annotations

import contextlib
import functools
import gc
import reprlib
import sys
from collections import deque
from collections.abc import Container, Iterator
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Literal, TypedDict


class Hop(TypedDict):
    label: str
    """The attribute or index that leads to the object, as Python spells it, if any."""
    description: str
    is_in_cycle: bool


class Holder(TypedDict):
    root: Literal["variable", "global", "cycle", "lost"]
    name: str | None
    function: str | None
    """The running function whose variable it is."""
    hops: list[Hop]
    key: str
    """It goes into the fingerprint, so it has no line, index or amount."""
    share: float | None


CONTAINERS = (list, tuple, dict, set, frozenset, deque)

# PyTorch drops the nodes that Python has seen by recursion, and 50,000 in a row overflow the stack.
NODES_MAX = 8000
_LONG_GRAPH = 128
_SAMPLE_LENGTH = 60
_DICT, _MRO = (vars(type)[name] for name in ("__dict__", "__mro__"))


def _declares(kind: type, name: str) -> bool:
    """`hasattr` would run the code of a metaclass."""
    return any(name in _DICT.__get__(base) for base in _MRO.__get__(kind))


def is_tensor(obj: object) -> bool:
    """`isinstance` would run the code of proxies."""
    return issubclass(type(obj), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_storage(obj: object) -> bool:
    torch = sys.modules.get("torch")
    return type(obj) in (
        getattr(torch, "UntypedStorage", None),
        getattr(torch, "TypedStorage", None),
    )


def is_array(obj: object) -> bool:
    """Of any library."""
    return _declares(type(obj), "__dlpack__") or is_storage(obj)


def is_node(obj: object) -> bool:
    return _declares(type(obj), "next_functions")


@functools.lru_cache(maxsize=4096)
def _node_attributes(kind: Any) -> tuple[str, ...]:
    return ("variable", *(name for name in dir(kind) if name.startswith("_raw_saved_")))


def _attributes(kind: Any) -> tuple[str, ...]:
    """Those that lead through C++, where the collector does not look."""
    if _declares(kind, "next_functions"):
        return _node_attributes(kind)
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return ("grad", "grad_fn", "_base")
    is_numpy = issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ()))
    return ("base",) if is_numpy else ()


def _native_edges(obj: Any, skipped: str | None = None) -> Iterator[tuple[str, object]]:
    for name in _attributes(type(obj)):
        # A freed graph, a changed view and a subclass may each refuse.
        with contextlib.suppress(Exception):
            if name.startswith("_raw_saved_"):
                saved = getattr(obj, name)
                for entry in saved if isinstance(saved, tuple) else [saved]:
                    yield "saved", entry.data
            elif name != skipped and (name != "grad" or obj.is_leaf):
                yield f".{name}", getattr(obj, name)
    if is_node(obj):
        with contextlib.suppress(Exception):
            yield from (("next", node) for node, _ in obj.next_functions)


def has_hidden_references(kind: type) -> bool:
    return not _declares(kind, "next_functions") and bool(_attributes(kind))


def hidden_references(obj: object) -> list[object]:
    """To other arrays. A graph is followed by its pointers, which makes no object for each node."""
    return [it for _, it in _native_edges(obj, skipped="grad_fn") if it is not None]


def graph_of(obj: object) -> object | None:
    return dict(_native_edges(obj)).get(".grad_fn") if is_tensor(obj) else None


def base_of(obj: object) -> list[tuple[str, object]]:
    """The step from a view to the array that it keeps alive, if it is one."""
    return [it for it in _native_edges(obj) if it[0] in (".base", "._base") and is_array(it[1])]


def graph_rank(obj: object) -> int:
    """0 with no autograd graph, and 2 if its graph reaches back over many steps."""
    node: Any = graph_of(obj)
    if node is None:
        return 0
    # The oldest input of a running total is the total before it.
    with contextlib.suppress(AttributeError, ValueError):
        for _ in range(_LONG_GRAPH):
            inputs = (it for it, _ in node.next_functions if it is not None)
            node = min(inputs, key=lambda it: it._sequence_nr())
        return 2
    return 1


def children(obj: object) -> list[object]:
    found = gc.get_referents(obj)
    if _attributes(type(obj)):
        found.extend(child for _, child in _native_edges(obj) if child is not None)
    return found


def is_namespace(obj: object) -> bool:
    """Whether everything in the process can be reached through it."""
    if type(obj) is dict:
        return "__name__" in obj and "__spec__" in obj
    return issubclass(type(obj), (ModuleType, type))


def _cell_contents(cell: CellType) -> object:
    return next(iter(gc.get_referents(cell)), None)


def variables_of(function: FunctionType) -> dict[str, object]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: _cell_contents(cell) for name, cell in cells}


def _attributes_of(obj: object) -> dict[str, object]:
    found: dict[str, object] = {}
    with contextlib.suppress(Exception):
        found.update(object.__getattribute__(obj, "__dict__"))
    for kind in type(obj).__mro__:
        slots = vars(kind).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            with contextlib.suppress(Exception):
                found[name] = object.__getattribute__(obj, name)
    if isinstance(obj, MethodType):
        found["__self__"] = obj.__self__
    return found


def _is_name(key: object) -> bool:
    """CPython interns attribute names and the identifiers in code, but not text that is read in."""
    return type(key) is str and key.isidentifier() and sys.intern(key.encode().decode()) is key


def _label(parent: Any, child: object, shows_samples: bool) -> str:
    for name, target in _native_edges(parent):
        if target is child:
            return name
    if issubclass(type(parent), dict):
        for key, value in dict.items(parent):
            if value is child:
                is_shown = type(key) in (str, int) and (shows_samples or _is_name(key))
                return f"[{reprlib.repr(key) if is_shown else '…'}]"
    if issubclass(type(parent), (list, tuple, deque)):
        return next((f"[{at}]" for at, item in enumerate(parent) if item is child), "")
    if type(parent) is FunctionType:
        return next((name for name, value in variables_of(parent).items() if value is child), "")
    if type(parent) is FrameType:
        return next((name for name, value in parent.f_locals.items() if value is child), "")
    return next(
        (f".{name}" for name, value in _attributes_of(parent).items() if value is child), ""
    )


def steps(path: list[object], shows_samples: bool) -> list[tuple[str, object]]:
    """Each object with the way to it from the one before. A `__dict__`, a cell and the tuple of a
    function's cells are left out, as people do not think of them."""
    found, at = [("", path[0])], 1
    while at < len(path):
        ahead = enumerate(path[at : at + 3])
        labels = [(skip, _label(found[-1][1], obj, shows_samples)) for skip, obj in ahead]
        is_plumbing = type(path[at]) in (dict, tuple, CellType) and not labels[0][1]
        skip, label = next((it for it in labels if it[1] and is_plumbing), labels[0])
        found.append((label, path[at + skip]))
        at += skip + 1
    return found


def describe(obj: Any, shows_samples: bool) -> str:
    kind = type(obj).__name__
    with contextlib.suppress(Exception):
        if type(obj) in (str, bytes, bytearray, int, float):
            length = f" of {len(obj):,}" if hasattr(obj, "__len__") else ""
            start = obj[:_SAMPLE_LENGTH] if length else obj
            return f"{kind}{length}, such as {start!r}" if shows_samples else f"{kind}{length}"
        if is_array(obj):
            return f"{kind} {list(obj.shape)} of {str(obj.dtype).removeprefix('torch.')}"
        if issubclass(type(obj), CONTAINERS):
            return f"{kind} of {len(obj):,}"
        if type(obj) in (FunctionType, MethodType):
            return f"{kind} `{obj.__qualname__}`"
        if type(obj) is FrameType:
            return f"frame of `{obj.f_code.co_name}`"
    return kind


def hop(label: str, obj: object, shows_samples: bool, *, is_in_cycle: bool = False) -> Hop:
    return {"label": label, "description": describe(obj, shows_samples), "is_in_cycle": is_in_cycle}


def reach(
    starts: list[object], limit: int = 200_000, dead: Container[int] = ()
) -> tuple[list[object], list[int]]:
    """What `starts` lead to, the nearest first, and the place of what leads to each, or -1.
    It enters only those classes and modules whose addresses are in `dead`."""
    order, parents, seen = list(starts), [-1] * len(starts), set(map(id, starts))
    nodes = 0
    for at, obj in enumerate(order):
        nodes += is_node(obj)
        if len(order) > limit or nodes > NODES_MAX:
            break
        for child in children(obj):
            if id(child) not in seen and (id(child) in dead or not is_namespace(child)):
                seen.add(id(child))
                order.append(child)
                parents.append(at)
    return order, parents


def path_to(at: int, order: list[object], parents: list[int]) -> list[object]:
    path = []
    while at >= 0:
        path.append(order[at])
        at = parents[at]
    return path[::-1]
