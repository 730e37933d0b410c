"""Says what the memory of growing sites is and who holds it, from the result of a search."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from ._holders import bound_of, holder_of, holder_of_unreached, is_dead_reference
from ._messages import Evidence, Explanation, Group, Search, Site, SiteLabel, Stack
from ._references import CONTAINERS, Holder, describe
from ._roots import EXIT_CALLBACKS, Variable

_HOLDERS_MAX = 3
_SHARE_MIN = 0.03
_GROUPS_DESCRIBED = 128
_ENTRIES_OF_A_CACHE_MIN = 64
# pandas and sqlite3 purge their dead weak references once they have some hundreds.
PASSES_FOR_A_PURGE = 2048


def _advice(holder: Holder, for_cache: str) -> str | None:
    labels = [hop["label"] for hop in holder["hops"]]
    if holder["key"] == ".grad":
        return (
            "`backward(create_graph=True)` ties a leaf to its gradient; use `torch.autograd.grad`"
        )
    if ".grad_fn" in labels:
        return (
            "a tensor keeps its whole graph; `detach()` a value that is carried to the next step, "
            "and keep only the sum of `item()` values for logging"
        )
    if holder["root"] in ("cycle", "lost"):
        return None
    if holder["name"] == EXIT_CALLBACKS:
        return "`atexit` keeps each callback and its object; use `weakref.finalize` for clean-up"
    if any(label.endswith(("mock_calls", "call_args_list", "method_calls")) for label in labels):
        return (
            "a mock keeps the arguments of each call; `reset_mock()` it, or make it for each test"
        )
    is_hook = any("_hooks" in label for label in labels)
    return "`remove()` the handle that registering a hook gives" if is_hook else for_cache


class GrowthExplainer:
    def __init__(
        self,
        shows_samples: bool,
        function_of: Callable[[Stack], str | None],
        cache_advice: str,
        *,
        is_brief: bool,
    ) -> None:
        """A run `is_brief` if it has ended before a library would purge its weak references."""
        self._shows_samples, self._function_of = shows_samples, function_of
        self._cache_advice, self._is_brief = cache_advice, is_brief

    def explain(
        self,
        evidence: Evidence,
        found: Search,
        variables: list[Variable | None],
        is_ignored: Callable[[Group], bool] = lambda group: False,
    ) -> None:
        """`variables` are those of the roots."""
        if not found["is_complete"]:
            evidence.growth.help = "the search for holders ran out of time"
            found["groups"], found["unreached"], found["has_lost"] = [], [], False

        def holder(group: Group) -> Holder:
            return holder_of(group, variables[group["root"]], self._shows_samples)

        groups = self._without_caches(found, holder, is_ignored, evidence)
        sites = [it for it in found["sites"] if it["number"] not in evidence.bounded_sites]
        if sites:
            self._describe_sites(evidence.growth, sites, groups)
            self._describe_holders(evidence.growth, found, sites, groups, holder)

    def _without_caches(
        self,
        found: Search,
        holder: Callable[[Group], Holder],
        is_ignored: Callable[[Group], bool],
        evidence: Evidence,
    ) -> list[Group]:
        gains_blocks = {site["number"] for site in found["sites"] if site["blocks"] > 0}
        rest, bounded, dead = [], Counter[int](), set()
        if self._is_brief:
            dead = {site["number"] for site in found["sites"] if is_dead_reference(site["sample"])}
        if dead:
            bounded.update(dead)
            evidence.caches.append(
                "dead weak references pile up; libraries purge those now and then, "
                f"and it takes {PASSES_FOR_A_PURGE:,} passes to see whether this one does"
            )
        for group in found["groups"]:
            bound, at = bound_of(group), group["container"]
            # A full dictionary is enlarged once more as its entries turn over.
            is_full = group["settled_blocks"] >= _ENTRIES_OF_A_CACHE_MIN and not (
                gains_blocks & group["sites"].keys()
            )
            is_dict = issubclass(type(group["path"][at]), (dict, set))
            is_of_dead = (
                bool(dead & group["sites"].keys()) and gains_blocks & group["sites"].keys() <= dead
            )
            if bound or is_of_dead or (is_full and is_dict) or is_ignored(group):
                bounded.update(group["sites"])
            else:
                rest.append(group)
            if (
                bound
                and (note := f"`{holder(group)['name']}` reaches {bound}, which was filling")
                not in evidence.caches
            ):
                evidence.caches.append(note)
        evidence.bounded_sites += [site for site, part in bounded.items() if part >= 0.5]
        return rest

    def _describe_sites(self, growth: Explanation, sites: list[Site], groups: list[Group]) -> None:
        buffers = [(group, buffer) for group in groups if (buffer := group["buffer"])]
        total_bytes, total_blocks = (sum(it[key] for it in sites) for key in ("bytes", "blocks"))
        functions = set()
        by_number = {site["number"]: site for site in sites}
        for site in sites:
            shown = site
            group, buffer = next(
                (it for it in buffers if site["number"] in it[0]["sites"]), (None, site)
            )
            if (sample := site["sample"]) is not None:
                # The bytecode interpreter has free lists for floats and for the tables of small
                # dicts, whose blocks may so have been allocated by another line.
                if type(sample) is float:
                    shown = buffer
                elif type(sample) is dict:
                    shown = by_number.get(site["buffer_of"] or -1, site)
                label: SiteLabel = {
                    "what": describe(sample, self._shows_samples),
                    "shown_at": shown["number"],
                }
                growth.sites[site["number"]] = label
            elif group and buffer["number"] == site["number"]:
                container = group["path"][group["container"]]
                if issubclass(type(container), CONTAINERS):
                    what = f"the table of a {describe(container, self._shows_samples)}"
                    growth.sites[site["number"]] = {"what": what, "shown_at": site["number"]}
            is_frequent = total_blocks > 0 and site["blocks"] >= min(total_blocks, 1) / 2
            if is_frequent or site["bytes"] >= total_bytes / 2:
                functions.add(self._function_of(shown["stack"]))
        growth.functions = sorted(filter(None, functions or [self._function_of(sites[0]["stack"])]))

    def _describe_holders(
        self,
        growth: Explanation,
        found: Search,
        sites: list[Site],
        groups: list[Group],
        holder: Callable[[Group], Holder],
    ) -> None:
        # `malloc(0)` leaks blocks and no bytes.
        total = sum(site["bytes"] for site in sites) or 1
        by_key: dict[str, Holder] = {}
        for group in groups[:_GROUPS_DESCRIBED]:
            if group["bytes"] >= total / 1000:
                new = holder(group)
                kept = by_key.setdefault(new["key"], new)
                kept["share"] = min((kept["share"] or 0) + group["bytes"] / total, 1)
        ranked = sorted(by_key.values(), key=lambda it: -(it["share"] or 0))
        growth.holders = [it for it in ranked if (it["share"] or 0) >= _SHARE_MIN][:_HOLDERS_MAX]
        held = sum(group["bytes"] for group in groups) / total
        if not growth.holders and (
            lost := holder_of_unreached(found["unreached"], 4, self._shows_samples)
        ):
            growth.holders = [lost]
        is_cycle = bool(growth.holders) and growth.holders[0]["root"] == "cycle"
        growth.cause = "held" if held >= 0.5 else "lost" if found["has_lost"] or is_cycle else None
        if held < 0.5 and not is_cycle and found["is_complete"]:
            fate = "has lost it, or keeps it in a cycle" if found["has_lost"] else "holds it"
            part = f"{1 - held:.0%} of it" if growth.holders and held >= _SHARE_MIN else "it"
            growth.help = f"no Python variable reaches {part}, so native code {fate}"
        elif growth.holders:
            growth.help = _advice(growth.holders[0], self._cache_advice)
