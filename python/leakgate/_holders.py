"""Finds who holds what grows, from three snapshots of all that can be reached."""

from __future__ import annotations

import contextlib
import gc
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, MethodType
from typing import Any, Literal

from ._body import Body
from ._cycles import cycle_among
from ._references import (
    CONTAINERS,
    NODES_MAX,
    Holder,
    children,
    hop,
    is_array,
    is_namespace,
    is_node,
    is_tensor,
    path_to,
    steps,
)

_HOLDERS_MAX = 3
_BYTES_PER_OBJECT = 64


class _Variable:
    """The start of a path. It is made anew for each snapshot."""

    def __init__(self, name: str, value: object) -> None:
        self.name, self.value = name, value


def _frames() -> Iterator[FrameType]:
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame is not None:
            if frame.f_globals.get("__package__") != __package__:
                yield frame
            frame = frame.f_back


def _nearest_roots(function: Any) -> list[object]:
    """What the body itself names makes the best start of a path."""
    roots: list[object] = []
    whole = _Variable("body", function)
    if isinstance(function, MethodType):
        roots.append(_Variable("self", function.__self__))
        function = function.__func__
    function = inspect.unwrap(function)
    if isinstance(function, FunctionType):
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        roots += [_Variable(name, cell) for name, cell in cells]
        roots.append(function.__globals__)
    return [*roots, whole]


def _size(obj: Any) -> int:
    """Roughly its bytes. A place in a container counts as an object."""
    kind = type(obj)
    with contextlib.suppress(Exception):
        if kind in (str, bytes, bytearray):
            return _BYTES_PER_OBJECT + len(obj)
        if issubclass(kind, CONTAINERS):
            return _BYTES_PER_OBJECT * (1 + len(obj))
        if is_array(obj):
            return _BYTES_PER_OBJECT + int(obj.nbytes)
    return _BYTES_PER_OBJECT


class _Snapshot:
    """It holds all that it has reached, so no address is used again while it lives."""

    def __init__(self, body: Body, earlier: _Snapshot | None = None) -> None:
        self._earlier = earlier
        self._entered: set[int] = set()
        self._new_nodes = 0
        self.order: list[object] = []
        self.parents: list[int] = []
        self.places: dict[int, int] = {}
        self._put_off: list[tuple[object, int]] = []
        modules = sys.modules.copy()
        own = [modules.pop(name) for name in list(modules) if name.split(".")[0] == __package__]
        self._own = {*map(id, own), *(id(vars(module)) for module in own)}
        self._spread([(root, -1) for root in _nearest_roots(body.function)], puts_off=True)
        self._spread(
            [*self._put_off, *((module, -1) for module in modules.values())], puts_off=False
        )
        variables = [_Variable(*pair) for frame in _frames() for pair in frame.f_locals.items()]
        self._spread([(variable, -1) for variable in variables], puts_off=False)
        self.sizes = list(map(_size, self.order))

    @property
    def has_left_nodes(self) -> bool:
        return self._new_nodes > NODES_MAX

    def _enters(self, node: object) -> bool:
        """It goes as far into an old graph as the earlier snapshot, so that the two compare."""
        if self._earlier is not None and id(node) in self._earlier.places:
            enters = id(node) in self._earlier._entered
        else:
            self._new_nodes += 1
            enters = not self.has_left_nodes
        if enters:
            self._entered.add(id(node))
        return enters

    def _children(self, obj: object) -> list[object]:
        if type(obj) is _Variable:
            return [obj.value]
        return children(obj) if not is_node(obj) or self._enters(obj) else []

    def _spread(self, starts: list[tuple[object, int]], *, puts_off: bool) -> None:
        order, parents, places, at = self.order, self.parents, self.places, len(self.order)
        for start, parent in starts:
            if places.setdefault(id(start), len(order)) == len(order):
                order.append(start)
                parents.append(parent)
        while at < len(order):
            for child in self._children(order[at]):
                if id(child) in places or id(child) in self._own:
                    continue
                if puts_off and is_namespace(child):
                    self._put_off.append((child, at))
                else:
                    places[id(child)] = len(order)
                    order.append(child)
                    parents.append(at)
            at += 1

    def own_sizes(self, other: _Snapshot) -> list[int]:
        """For each object that `other` lacks, its weight with that of what else it leads to."""
        sums = [0] * len(self.order)
        for at in reversed(range(len(sums))):
            if id(self.order[at]) not in other.places:
                sums[at] += self.sizes[at]
                if self.parents[at] >= 0:
                    sums[self.parents[at]] += sums[at]
        return sums


def _key(obj: object) -> object:
    return obj.name if type(obj) is _Variable else id(obj)


def _gains(before: _Snapshot, after: _Snapshot) -> tuple[list[tuple[int, int]], list[int]]:
    """How much more each lasting object holds, with its place in `after`, the most first."""
    lost, new = before.own_sizes(after), after.own_sizes(before)
    earlier = {_key(it): at for at, it in enumerate(before.order) if type(it) is _Variable}
    gains = []
    for at, obj in enumerate(after.order):
        then = before.places.get(id(obj), earlier.get(_key(obj)))
        if then is not None:
            # What seems lost may lie past the nodes that were left.
            kept = new[at] if after.has_left_nodes else new[at] - lost[then]
            gain = kept + after.sizes[at] - before.sizes[then]
            if gain > 0:
                gains.append((gain, at))
    return sorted(gains, reverse=True), new


def _was_emptied(at: int, before: _Snapshot, after: _Snapshot, rounds: float) -> bool:
    """Whether it is a container with far less than it would have, had it gained in all `rounds`."""
    obj = after.order[at]
    then = before.places.get(id(obj))
    if then is None or not issubclass(type(obj), CONTAINERS):
        return False
    return 4 * after.sizes[at] < rounds * (after.sizes[at] - before.sizes[then])


def _down_to_memory(at: int, snapshot: _Snapshot, before: _Snapshot, new: list[int]) -> int:
    """From a holder along its heaviest new objects, as far as a tensor's graph."""
    heaviest: dict[int, int] = {}
    for child, parent in enumerate(snapshot.parents):
        is_new = id(snapshot.order[child]) not in before.places
        if is_new and new[child] >= new[heaviest.get(parent, child)]:
            heaviest[parent] = child
    for _ in range(6):
        obj = snapshot.order[at]
        below = heaviest.get(at)
        if below is None or is_node(obj) or (is_array(obj) and not is_node(snapshot.order[below])):
            break
        at = below
    return at


def _holder(path: list[object]) -> Holder:
    start = max(
        (at for at, it in enumerate(path[:-1]) if type(it) is dict and is_namespace(it)), default=0
    )
    first: Any = path[start]
    root: Literal["variable", "global"]
    if type(first) is _Variable:
        root, name, route = "variable", first.name, steps(path[1:] or [None])
        route = route[1:] if len(route) > 1 and type(route[0][1]).__name__ == "cell" else route
    else:
        child = path[min(start + 1, len(path) - 1)]
        key = next((key for key, it in getattr(first, "items", dict)() if it is child), "")
        module = first.get("__name__") if type(first) is dict else getattr(first, "__name__", "")
        root, name = "global", key if module == "__main__" else f"{module}.{key}".strip(".")
        route = steps(path[start + 1 :] or path)
    route[0] = ("", route[0][1])
    attributes = dict.fromkeys(label for label, _ in route if re.match(r"\.\w", label))
    identity = name.rsplit(".")[-1] + "".join(attributes)
    return {"root": root, "name": name, "hops": [hop(*step) for step in route], "key": identity}


def _unreached(unreached: list[object], least: float) -> list[Holder]:
    tensors = [it for it in unreached if is_tensor(it)]
    if len(tensors) >= least and (cycle := cycle_among(tensors)):
        return [cycle]
    for kind, count in Counter(map(type, unreached)).most_common(1):
        if count >= least:
            sample = next(it for it in unreached if type(it) is kind)
            name = "a reference from native code"
            return [{"root": "lost", "name": name, "hops": [hop("", sample)], "key": kind.__name__}]
    return []


def of_growth(
    body: Body, run: Callable[[], None], freeze: Callable[[], None], objects: float, size: float
) -> list[Holder]:
    """`run` is known to leave so many objects, or so many bytes. The likeliest comes first."""
    least = min(max(2.0, objects / 2) * _BYTES_PER_OBJECT, size / 2)
    first = _Snapshot(body)
    freeze()
    run()
    before = _Snapshot(body, first)
    # A cache that fills once, perhaps for the snapshot itself, gains in one round alone.
    gainers = {_key(before.order[at]) for gain, at in _gains(first, before)[0] if gain >= least}
    freeze()
    started = body.passes
    run()
    rounds = body.passes / (body.passes - started)
    young = gc.get_objects()
    after = _Snapshot(body, before)
    gains, new = _gains(before, after)
    lasting = [at for gain, at in gains if gain >= least and _key(after.order[at]) in gainers]
    # A table that is purged when full, as a loader has, also gains for a while.
    lasting = [at for at in lasting if not _was_emptied(at, before, after, rounds)] or lasting
    ends = [_down_to_memory(at, after, before, new) for at in lasting[:_HOLDERS_MAX]]
    holders = [_holder(path_to(end, after.order, after.parents)) for end in ends]
    distinct = list({holder["key"]: holder for holder in reversed(holders)}.values())[::-1]
    unreached = [it for it in young if id(it) not in after.places]
    return distinct or _unreached(unreached, max(2.0, objects / 2))
