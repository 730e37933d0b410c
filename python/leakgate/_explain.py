"""Says where a finding's memory is made and who holds it, from a few more passes."""

from __future__ import annotations

import gc
import math
import os
import tracemalloc
from typing import Any

from . import _counts, _holders, _origins
from ._body import Body
from ._collector import Collector, arrays_in
from ._cycles import cycle_among, unreachable
from ._origins import Origin, Places
from ._references import describe
from ._storages import watch

_SECONDS_FOR_PASSES = 0.5


def _functions(origins: list[Origin]) -> list[str]:
    """The user's functions that make the memory, for the fingerprint."""
    places = (next((it for it in origin["frames"] if it["is_users"]), None) for origin in origins)
    return sorted({f"{os.path.basename(it['file'])}:{it['function']}" for it in places if it})


def _help(holders: list[Any], resources: set[str]) -> str | None:
    if not holders:
        is_memory = resources & {"c-heap", "python-objects", "storages", "device", "pinned"}
        native = "no Python object holds more with each pass, so native code has kept it"
        return native if is_memory else None
    hops = " ".join(hop["what"] for hop in holders[0]["hops"])
    if holders[0]["identity"] == ".grad":
        return (
            "`backward(create_graph=True)` ties a leaf to its gradient; use `torch.autograd.grad`"
        )
    if ".grad_fn" in hops:
        return "a tensor keeps its whole graph; keep `tensor.detach()` or `tensor.item()` instead"
    return "`remove()` the handle that registering a hook gives" if "_hooks" in hops else None


def _is_no_cache(holders: list[Any]) -> bool:
    """Nothing is ever evicted from a table of hooks, or from the graph of one tensor."""
    labels = [hop["what"].partition(":")[0] for holder in holders[:1] for hop in holder["hops"]]
    is_one_graph = ".grad_fn" in labels and not any(label.startswith("[") for label in labels)
    return is_one_graph or any(label.endswith("_hooks") for label in labels)


def _slowest(growing: list[dict[str, Any]], rate: str, default: float) -> float:
    return float(min((it[rate] for it in growing if it[rate]), default=default))


def _growth(
    body: Body, collector: Collector, passes: int, growing: list[dict[str, Any]]
) -> dict[str, Any]:
    def run() -> None:
        body.run()
        gc.collect()
        _counts.at_rest()

    def run_round() -> None:
        for _ in range(passes):
            run()

    places, resources = Places(body), {it["resource"] for it in growing}
    rate = min(_slowest(growing, "count_per_pass", 1), 1)
    size = _slowest(growing, "bytes_per_pass", math.inf)
    holders = _holders.of_growth(body, run_round, collector.freeze, passes * rate, passes * size)
    collector.freeze()
    objects = _origins.of_objects(run, passes, places)
    heap = _origins.of_c_heap(run, passes, places)
    descriptors = _origins.of_descriptors(run, passes, places) if "descriptors" in resources else []
    # One block that is replaced by a larger one shows in its bytes alone.
    makers = [it for it in objects + heap if it["blocks"] >= rate / 2 or it["bytes"] >= size / 2]
    return {
        "objects": objects,
        "heap": heap,
        "descriptors": descriptors,
        "holders": holders,
        "functions": _functions(makers + descriptors),
        "help": _help(holders, resources),
        "is_no_cache": _is_no_cache(holders),
    }


def _cycle(body: Body, passes: int, *, needs_array: bool) -> dict[str, Any]:
    places = Places(body)
    with _origins.tracing_objects():
        for _ in range(passes):
            body.run()
            garbage = unreachable()
            members = arrays_in(garbage) if needs_array else garbage
            if members:
                break
        else:
            return {}
        sizes = [found.bytes if (found := watch(it)) else 0 for it in members]
        largest = members[sizes.index(max(sizes))]
        stack = _origins.stack_in_body(tracemalloc.get_object_traceback(largest))
    frames = places.frames(stack)
    origin: Origin = {"what": describe(largest), "frames": frames, "bytes": max(sizes), "blocks": 1}
    cycle = cycle_among(garbage)
    return {
        "objects": [origin],
        "holders": [cycle] if cycle else [],
        "functions": _functions([origin]),
    }


def explain(
    body: Body, collector: Collector, findings: list[dict[str, Any]], seconds_per_pass: float
) -> dict[str, Any]:
    """The evidence for `findings`, which are as the native session gave them."""
    growing = [it for it in findings if it["kind"] == "growth"]
    rate = _slowest(growing, "count_per_pass", 1)
    affordable = int(_SECONDS_FOR_PASSES / max(seconds_per_pass, 1e-9))
    # A run may have been stopped to protect the machine, and there are up to seven rounds.
    passes = max(2, min(max(32, int(8 / rate)), max(affordable, 4), body.passes // 21))
    evidence = {}
    if growing:
        evidence["growth"] = _growth(body, collector, passes, growing)
    for finding in findings:
        if finding["message"].endswith("cycle collector frees"):
            needs_array = finding["resource"] == "storages"
            evidence["cycle"] = _cycle(body, body.passes // 4, needs_array=needs_array)
    return evidence
