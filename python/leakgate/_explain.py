"""Explains the findings of a check, from what its passes have left."""

from __future__ import annotations

from collections.abc import Callable

from . import _native
from ._body import Body
from ._cycles import cycle_among
from ._growth import PASSES_FOR_A_PURGE, GrowthExplainer
from ._harness import Harness
from ._messages import Evidence, Explanation, Roots, Search
from ._origins import Places
from ._pytest_state import captures
from ._references import describe
from ._roots import named_by, roots_of
from ._storages import watch


class Explainer:
    def __init__(self, body: Body, shows_samples: bool, is_strict: bool) -> None:
        self._body, self._shows_samples, self._is_strict = body, shows_samples, is_strict
        self.places = Places(body)
        self.cycle = Explanation()
        self._next_inspection = 0

    def inspect_garbage(self, garbage: list[object], arrays: list[object]) -> None:
        """Keeps the explanation of a pass's cycle, since the collector is about to free it."""
        passes, members = self._body.passes, arrays or (garbage if self._is_strict else [])
        if not members or passes < self._next_inspection:
            return
        # Start-up may leave other cycles, so it looks again, ever more seldom.
        self._next_inspection = 2 * passes
        sizes = [found.bytes if (found := watch(it)) else 0 for it in members]
        largest = members[sizes.index(max(sizes))]
        number, stack = _native.site_of(largest) or (None, [])
        # A class that is defined anew in each pass is a cycle too.
        cycle = cycle_among(garbage, self._shows_samples) or cycle_among(
            garbage, self._shows_samples, set(map(id, garbage))
        )
        function = self.places.function(stack)
        what = describe(largest, self._shows_samples)
        self.cycle = Explanation(
            sites={} if number is None else {number: {"what": what, "shown_at": number}},
            holders=[cycle] if cycle else [],
            functions=[function] if function else [],
        )

    def explain_growth(
        self, evidence: Evidence, search: Callable[[Roots], Search], harness: Harness
    ) -> None:
        pytests, body = captures(), self._body
        named = [*harness.roots(), *named_by(body.function), ("event loop", body.loop)]
        roots, variables = roots_of([*((None, it) for it in pytests), *named])
        is_brief = body.passes < PASSES_FOR_A_PURGE
        advice = f"if this is a cache with a bound, set {harness.warmup_option} that fills it"
        explainer = GrowthExplainer(
            self._shows_samples, self.places.function, advice, is_brief=is_brief
        )
        found = search(roots)
        own = [site["number"] for site in found["sites"] if harness.has_made(site["stack"])]
        evidence.bounded_sites += own
        explainer.explain(
            evidence, found, variables, lambda it: it["root"] < len(pytests) or harness.holds(it)
        )
