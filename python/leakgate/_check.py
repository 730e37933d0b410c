"""Checks a function: readings after each pass, the rule's verdict, and then an explanation."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from . import _counts, _pytest_state
from ._body import Body
from ._collector import Collector
from ._counters import Counters
from ._explain import explain
from ._messages import Evidence
from ._options import Options, settings_from
from ._report import LeakError, Readings, Report
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CHECKING = threading.Lock()


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    if not _CHECKING.acquire(blocking=False):
        raise RuntimeError("a check is already running, and the counters are the whole process's")
    try:
        yield
    finally:
        _CHECKING.release()


class _Run:
    def __init__(self, function: Callable[..., object], options: Options, must_grow: bool) -> None:
        settings = settings_from(options)
        self.body = Body(function, options.get("settle"))
        self.counters = Counters(options.get("counters") or {}, options.get("watch") or [])
        self.session = Session(replace(settings, counters=self.counters.names, must_grow=must_grow))
        self.collector = Collector()
        self._warmup = settings.warmup
        self._follows_peak = settings.max_peak is not None
        self.seconds_per_pass = 0.0

    @contextlib.contextmanager
    def passes(self) -> Iterator[bool]:
        """Runs them, and says whether they ran to a verdict. More can be run inside it."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(_alone())
            stack.callback(self.body.close)
            stack.callback(self.counters.close)
            stack.enter_context(_pytest_state.capture_suspended())
            stack.enter_context(self.collector)
            started = time.perf_counter()
            while not self.counters.has_run_out and self._wants_pass():
                self.body.run()
            self.seconds_per_pass = (time.perf_counter() - started) / max(self.body.passes, 1)
            yield not self.counters.has_run_out

    def _wants_pass(self) -> bool:
        if self._follows_peak and self.body.passes == self._warmup:
            _counts.reset_peaks()
        collected = self.collector.end_pass()
        own, storages = self.counters.read(), self.collector.storages.read()
        pools, objects = _counts.pool_statistics(), sys.getallocatedblocks()
        return self.session.next_pass(pools, objects, storages, own, collected) is not None


def _check(function: Callable[..., object], options: Options, *, must_grow: bool) -> Report:
    run = _Run(function, options, must_grow)
    with run.passes() as has_verdict:
        evidence = Evidence(faults=run.counters.faults(), unwatched=run.counters.unwatched)
        verdict = run.session.judge() if has_verdict else None
        if verdict and not evidence.faults:
            explain(evidence, run.body, run.collector, verdict, run.seconds_per_pass)
    return run.session.conclude(evidence)


def _fail(message: str, report: Report) -> LeakError:
    error = LeakError(message)
    error.report = report
    return error


def check(body: Callable[..., object], /, **options: Unpack[Options]) -> Report:
    """Calls `body` until it is clear whether anything grows.

    `body` takes nothing or the number of the pass, and may be `async`. `docs/python.md` has the
    options: `warmup`, `passes`, `min_time`, `max_time`, `max_retained`, `max_peak`, `settle`,
    `counters`, `watch`, `strict` and `report`.
    """
    return _check(body, options, must_grow=False)


def assert_steady(body: Callable[..., object], /, **options: Unpack[Options]) -> Report:
    """Raises `LeakError` unless `check` is clean."""
    __tracebackhide__ = True
    report = check(body, **options)
    if not report.is_clean:
        raise _fail(str(report), report)
    return report


def assert_grows(body: Callable[..., object], /, **options: Unpack[Options]) -> Report:
    """Raises `LeakError` unless `body` grows. Use it as a canary, to show that a check can fail."""
    __tracebackhide__ = True
    report = _check(body, options, must_grow=True)
    if not report._is_as_expected:
        raise _fail(f"expected growth, and found none\n{report}", report)
    return report


def measure(body: Callable[..., object], /, **options: Unpack[Options]) -> Readings:
    """Calls `body` for as long as `check` would, and gives the readings with no verdict."""
    run = _Run(body, options, must_grow=False)
    with run.passes() as has_verdict:
        if not has_verdict:
            raise RuntimeError(run.counters.faults()[0].message)
        return run.session.readings()
