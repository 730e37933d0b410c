"""Puts the paths that the search has found into words."""

from __future__ import annotations

import functools
import gc
import re
import sys
import weakref
from collections import Counter, deque
from types import CellType
from typing import Any, Literal

from ._cycles import cycle_among
from ._messages import Group
from ._references import (
    Holder,
    base_of,
    graph_of,
    hop,
    is_array,
    is_namespace,
    is_tensor,
    steps,
)
from ._roots import Variable

_LRU_CACHE = type(functools.lru_cache(int))


def holder_of(group: Group, variable: Variable | None, shows_samples: bool) -> Holder:
    """`variable` is that of the path's root, if it has one."""
    path = group["path"]
    arrays = [at for at in range(group["container"] + 1, len(path)) if is_array(path[at])]
    path = path[: arrays[0] + 1] if arrays else list(path)
    if (node := graph_of(path[-1])) is not None:
        path.append(node)
    namespaces = [at for at, it in enumerate(path[:-1]) if type(it) is dict and is_namespace(it)]
    root: Literal["variable", "global"]
    if variable is not None and not namespaces:
        root, (name, function), route = "variable", variable, steps(path, shows_samples)
        route = route[1:] if len(route) > 1 and type(route[0][1]) is CellType else route
    else:
        start, function = max(namespaces, default=0), None
        first: Any = path[start]
        child = path[min(start + 1, len(path) - 1)]
        key = next((key for key, it in getattr(first, "items", dict)() if it is child), "")
        module = first.get("__name__") if type(first) is dict else getattr(first, "__name__", "")
        root, name = "global", key if module == "__main__" else f"{module}.{key}".strip(".")
        route = steps(path[start + 1 :] or path, shows_samples)
    route[0] = ("", route[0][1])
    attributes = dict.fromkeys(label for label, _ in route if re.match(r"\.\w", label))
    identity = name.rsplit(".")[-1] + "".join(attributes)
    route += base_of(route[-1][1])
    hops = [hop(*step, shows_samples) for step in route]
    return Holder(root=root, name=name, function=function, hops=hops, key=identity, share=None)


def bound_of(group: Group) -> str | None:
    """The bound of the cache that the group's container is, or is the table of."""
    path, at = group["path"], group["container"]
    container: Any = path[at]
    sharing = sys.modules.get("torch.multiprocessing.reductions")
    if sharing is not None and container is sharing.shared_cache:
        return f"a table that PyTorch purges at {container.limit} entries"
    if issubclass(type(container), deque) and container.maxlen is not None:
        return f"a `deque` with `maxlen={container.maxlen}`"
    cache: Any = next((it for it in path[max(at - 1, 0) : at + 1] if type(it) is _LRU_CACHE), None)
    if cache is not None and (size := cache.cache_info().maxsize) is not None:
        is_table = type(container) is dict and len(container) == cache.cache_info().currsize
        return f"an `lru_cache` with `maxsize={size}`" if container is cache or is_table else None
    return None


def is_dead_reference(obj: object) -> bool:
    return type(obj) is weakref.ref and obj() is None


def holder_of_unreached(
    unreached: list[object], least: float, shows_samples: bool
) -> Holder | None:
    """For objects that no root reaches, if `least` of them are alike."""
    tensors = [it for it in unreached if is_tensor(it)]
    if len(tensors) >= least and (cycle := cycle_among(tensors, shows_samples)):
        return cycle
    # A container says more than the numbers in it.
    counts = Counter(map(type, [it for it in unreached if gc.is_tracked(it)]))
    if max(counts.values(), default=0) < least:
        counts = Counter(map(type, unreached))
    for kind, count in counts.items():
        if count >= max(least, 0.8 * max(counts.values())):
            hops = [hop("", next(it for it in unreached if type(it) is kind), shows_samples)]
            name, key = "a reference from native code", kind.__name__
            return Holder(root="lost", name=name, function=None, hops=hops, key=key, share=None)
    return None
