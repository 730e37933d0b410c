"""What `leakgate watch` reads from a program's libraries, and its search for holders."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _counts
from ._garbage import Garbage
from ._growth import GrowthExplainer
from ._messages import Evidence, encode
from ._providers import Providers
from ._roots import roots_of

if TYPE_CHECKING:
    from ._agent import Native

_CACHE = "if this is a cache with a bound, watch for longer, or set a `--warmup` that fills it"
# Each task takes at most a hundredth of the time.
_PAUSE_PER_SECOND = 100
_FIRST_WHOLE_SEARCH = 5.0


class Watched:
    def __init__(self, native: Native, shows_samples: bool, counts_optimizers: bool) -> None:
        self._native, self._counts_optimizers = native, counts_optimizers
        self._providers, self._process = Providers(), 0
        self._garbage = Garbage(native, shows_samples)
        self._due: dict[Callable[[], None], float] = {
            self._hook_optimizers: 0,
            self._read_statistics: 0,
            self._garbage.search_young: 0,
            self._garbage.search_all: time.monotonic() + _FIRST_WHOLE_SEARCH,
        }

    def take_turn(self) -> None:
        for task, due in self._due.items():
            if time.monotonic() >= due:
                started = time.thread_time()
                try:
                    task()
                finally:
                    pause = _PAUSE_PER_SECOND * (time.thread_time() - started)
                    self._due[task] = time.monotonic() + pause

    def _hook_optimizers(self) -> None:
        module = sys.modules.get("torch.optim.optimizer")
        register = getattr(module, "register_optimizer_step_post_hook", None)
        if self._counts_optimizers and register is not None:
            self._counts_optimizers = False
            register(self._native.count_step)

    def _read_statistics(self) -> None:
        if self._process != os.getpid():
            self._process = os.getpid()
            for name in self._providers.names:
                self._native.report("pool", name)
        pools = self._providers.read(0)
        self._native.set_gauges(self._garbage.sightings, *_counts.gpu_bytes(), *pools)


def explain(native: Native, shows_samples: bool) -> str:
    """Gives `Evidence`, encoded."""
    evidence = Evidence()
    explainer = GrowthExplainer(shows_samples, lambda _: None, _CACHE, is_brief=False)
    roots, variables = roots_of([])
    explainer.explain(evidence, native.search(roots), variables)
    return encode(evidence)
