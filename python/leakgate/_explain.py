"""Says where a finding's memory is made and who holds it, from a few more passes."""

from __future__ import annotations

import gc
import math
import os
import tracemalloc
from collections.abc import Iterable

from . import _counts, _holders, _origins
from ._body import Body
from ._collector import Collector, arrays_in
from ._cycles import cycle_among, unreachable
from ._messages import Evidence, Explanation, Growth, Origin, Verdict
from ._origins import Places
from ._references import Holder, describe
from ._storages import watch

_ROUNDS_MAX = 7
_SECONDS_FOR_PASSES = 0.5
# What all the rounds may cost, where each must last until a rare leak has come round.
_SECONDS_FOR_RARE_LEAK = 20
_BYTES_FOR_RARE_LEAK = 1 << 29
_SCARCE = ("threads", "descriptors", "processes")


def _functions(origins: list[Origin]) -> list[str]:
    """The user's functions that make the memory, for the fingerprint."""
    places = (next((it for it in origin["frames"] if it["is_users"]), None) for origin in origins)
    return sorted({f"{os.path.basename(it['file'])}:{it['function']}" for it in places if it})


def _help(holders: list[Holder], resources: set[str], passes: int) -> str | None:
    if not holders:
        is_memory = resources & {"c-heap", "python-objects", "storages", "device", "pinned"}
        native = (
            f"no Python object held more after each of two rounds of {passes} passes, "
            "so native code has kept it, unless it leaks more rarely than that"
        )
        return native if is_memory else None
    labels = [hop["label"] for hop in holders[0]["hops"]]
    if holders[0]["key"] == ".grad":
        return (
            "`backward(create_graph=True)` ties a leaf to its gradient; use `torch.autograd.grad`"
        )
    if ".grad_fn" in labels:
        return "a tensor keeps its whole graph; keep `tensor.detach()` or `tensor.item()` instead"
    is_hook = any("_hooks" in label for label in labels)
    return "`remove()` the handle that registering a hook gives" if is_hook else None


def _is_no_cache(holders: list[Holder]) -> bool:
    """Nothing is ever evicted from a table of hooks, or from the graph of one tensor."""
    labels = [hop["label"] for holder in holders[:1] for hop in holder["hops"]]
    is_one_graph = ".grad_fn" in labels and not any(label.startswith("[") for label in labels)
    return is_one_graph or any(label.endswith("_hooks") for label in labels)


def _slowest(rates: Iterable[float | None], default: float) -> float:
    return min(filter(None, rates), default=default)


def _growth(body: Body, collector: Collector, passes: int, growing: list[Growth]) -> Explanation:
    def run() -> None:
        body.run()
        gc.collect()
        _counts.pool_statistics()

    def run_round() -> None:
        for _ in range(passes):
            run()

    places, resources = Places(body), {it.resource for it in growing}
    rate = min(_slowest((it.count_per_pass for it in growing), 1), 1)
    size = _slowest((it.bytes_per_pass for it in growing), math.inf)
    holders = _holders.of_growth(body, run_round, collector.freeze, passes * rate, passes * size)
    collector.freeze()
    objects = _origins.of_objects(run, passes, places)
    heap = _origins.of_c_heap(run, passes, places)
    descriptors = _origins.of_descriptors(run, passes, places) if "descriptors" in resources else []
    # One block that is replaced by a larger one shows in its bytes alone.
    makers = [it for it in objects + heap if it["blocks"] >= rate / 2 or it["bytes"] >= size / 2]
    return Explanation(
        objects=objects,
        heap=heap,
        descriptors=descriptors,
        holders=holders,
        functions=_functions(makers + descriptors),
        help=_help(holders, resources, passes),
        is_no_cache=_is_no_cache(holders),
    )


def _cycle(body: Body, passes: int, *, needs_array: bool) -> Explanation:
    places = Places(body)
    with _origins.tracing_objects():
        for _ in range(passes):
            body.run()
            garbage = unreachable()
            members = arrays_in(garbage) if needs_array else garbage
            if members:
                break
        else:
            return Explanation()
        sizes = [found.bytes if (found := watch(it)) else 0 for it in members]
        largest = members[sizes.index(max(sizes))]
        stack = _origins.stack_in_body(tracemalloc.get_object_traceback(largest))
    frames = places.frames(stack)
    origin: Origin = {"what": describe(largest), "frames": frames, "bytes": max(sizes), "blocks": 1}
    cycle = cycle_among(garbage)
    return Explanation(
        objects=[origin],
        holders=[cycle] if cycle else [],
        functions=_functions([origin]),
    )


def _passes_a_round(body: Body, growing: list[Growth], period: int, seconds_per_pass: float) -> int:
    rate = _slowest((it.count_per_pass for it in growing), 1)
    affordable = int(_SECONDS_FOR_PASSES / max(seconds_per_pass, 1e-9))
    # A run may have been stopped to protect the machine, so the rounds add a third to it at most.
    safe = body.passes // (3 * _ROUNDS_MAX)
    passes = max(2, min(max(32, int(8 / rate)), max(affordable, 4), safe))
    if passes >= period:
        return passes - passes % period
    size = max((it.bytes_per_pass or 0 for it in growing), default=0)
    is_cheap = (
        _ROUNDS_MAX * period * seconds_per_pass <= _SECONDS_FOR_RARE_LEAK
        and _ROUNDS_MAX * period * size <= _BYTES_FOR_RARE_LEAK
    )
    has_only_bytes_to_lose = not any(it.resource in _SCARCE for it in growing)
    return period if is_cheap and has_only_bytes_to_lose else passes


def explain(
    evidence: Evidence, body: Body, collector: Collector, verdict: Verdict, seconds_per_pass: float
) -> None:
    """Adds to `evidence` what lies behind the findings of `verdict`."""
    try:
        if verdict.growth:
            passes = _passes_a_round(body, verdict.growth, verdict.period, seconds_per_pass)
            evidence.growth = _growth(body, collector, passes, verdict.growth)
        if verdict.cycle:
            evidence.cycle = _cycle(body, body.passes // 4, needs_array=verdict.cycle == "storages")
    except Exception as error:
        if not body.has_raised:
            raise
        reason = (
            f"its line and holder take further passes, and in pass {body.passes} the body raised "
            f"{type(error).__name__}: {error}"
        )
        for explanation in (evidence.growth, evidence.cycle):
            if explanation == Explanation():
                explanation.help = reason
