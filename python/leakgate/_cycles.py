"""Finds the cycle that keeps memory which nothing else reaches."""

from __future__ import annotations

import gc
from collections.abc import Container

from ._references import (
    Holder,
    children,
    hop,
    is_array,
    is_namespace,
    is_node,
    is_tensor,
    path_to,
    reach,
    steps,
)

_CANDIDATES_MAX = 64


def unreachable() -> list[object]:
    """What a collection would free. Weak references to it are cleared, as if it had been."""
    flags, earlier = gc.get_debug(), len(gc.garbage)
    gc.set_debug(flags | gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(flags)
    garbage = gc.garbage[earlier:]
    del gc.garbage[earlier:]
    return garbage


def _ring_through(start: object, dead: Container[int]) -> list[object]:
    """The shortest way from it back to itself, or nothing."""
    firsts = [it for it in children(start) if id(it) in dead or not is_namespace(it)]
    order, parents = reach(firsts, 20_000, dead)
    at = next((at for at, obj in enumerate(order) if obj is start), None)
    return [] if at is None else [start, *path_to(at, order, parents)]


def cycle_through(start: object, shows_samples: bool, dead: Container[int]) -> Holder | None:
    ring = _ring_through(start, dead)
    if not ring:
        return None
    route = steps(ring, shows_samples)[1:]
    route.insert(0, route.pop())
    hops = [hop(label, obj, shows_samples, is_in_cycle=True) for label, obj in route]
    # Which operations lie on the route is up to the program.
    parts = {
        label if is_node(obj) or is_tensor(obj) else f"{label}:{type(obj).__name__}"
        for label, obj in route
        if label not in ("", "next", ".grad_fn") and not label.startswith("[")
    }
    if ".grad" in parts:
        parts = {".grad"}
    if not any(is_array(obj) for _, obj in route):
        order, parents = reach([start], 20_000, dead)
        at = next((at for at, obj in enumerate(order) if is_array(obj)), 0)
        way_out = steps(path_to(at, order, parents), shows_samples)[1:]
        in_ring = set(map(id, ring))
        hops += [hop(*step, shows_samples) for step in way_out if id(step[1]) not in in_ring]
    return {
        "root": "cycle",
        "function": None,
        "name": None,
        "hops": hops,
        "key": ",".join(sorted(parts)),
        "share": None,
    }


def cycle_among(
    candidates: list[object], shows_samples: bool = False, dead: Container[int] = ()
) -> Holder | None:
    """The first that holds an array, or else the first."""
    found = ((it, cycle_through(it, shows_samples, dead)) for it in candidates[:_CANDIDATES_MAX])
    cycles = [(it, cycle) for it, cycle in found if cycle]
    holding = (cycle for it, cycle in cycles if any(map(is_array, reach([it], 20_000, dead)[0])))
    return next(holding, cycles[0][1] if cycles else None)


def holder_of_unreached(live: list[object]) -> Holder | None:
    """What keeps the tensors that `live` does not reach, among the objects that are not frozen."""
    garbage = unreachable()
    if any(map(is_array, reach(garbage)[0])) and (cycle := cycle_among(garbage)):
        return cycle
    tensors = [obj for obj in gc.get_objects() if is_tensor(obj)]
    reached = reach(live)[0]
    known = set(map(id, reached))
    return cycle_among([tensor for tensor in reversed(tensors) if id(tensor) not in known])
