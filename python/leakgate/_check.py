"""Checks a function: readings after each pass, the rule's verdict, and then an explanation."""

from __future__ import annotations

import contextlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from . import _counts, _native, _pytest_state
from ._body import Body
from ._collector import Collector, new_objects_only
from ._counters import Counters
from ._explain import Explainer
from ._harness import DIRECT, Harness
from ._messages import Evidence
from ._options import Options, settings_from
from ._providers import Providers
from ._report import LeakError, LeakWarning, Readings, Report
from ._session import Session
from ._storages import Storages

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CHECKING = threading.Lock()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    if not _CHECKING.acquire(blocking=False):
        raise RuntimeError("a check is already running, and the counters are the whole process's")
    try:
        yield
    finally:
        _CHECKING.release()


class Run:
    def __init__(
        self,
        function: Callable[..., object],
        options: Options,
        harness: Harness = DIRECT,
        *,
        must_grow: bool = False,
    ) -> None:
        self._harness = harness
        settings = settings_from(options)
        self.body = Body(function, options.get("settle"))
        self.counters = Counters(options.get("counters") or {}, options.get("watch") or [])
        self.explainer = Explainer(self.body, bool(options.get("samples")), settings.strict)
        self.collector = Collector(self.explainer.inspect_garbage)
        self.providers = Providers()
        self._settings = replace(
            settings,
            counters=self.counters.names,
            libraries=self.providers.names,
            files=self.explainer.places.files,
            must_grow=must_grow,
        )
        bases = id(Body._run.__code__), id(Run._wants_pass.__code__)
        self.has_lines = _native.attach(
            id(sys._getframe().f_code), *bases, id(Storages.add.__code__)
        )

    @contextlib.contextmanager
    def passes(self, *, collects_first: bool = True) -> Iterator[Session]:
        """Runs them. The hooks stay in until the block ends."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(alone())
            stack.callback(self.body.close)
            stack.callback(self.counters.close)
            stack.enter_context(_pytest_state.capture_suspended())
            stack.enter_context(new_objects_only())
            if collects_first:
                self.collector.freeze()
            session = stack.enter_context(contextlib.closing(Session(self._settings)))
            while not self.counters.has_run_out and self._wants_pass(session):
                self.body.run()
            yield session

    def _wants_pass(self, session: Session) -> bool:
        if self._settings.max_peak is not None and self.body.passes == self._settings.warmup:
            _counts.reset_peaks()
        collected = self.collector.end_pass()
        collected = collected if self._harness.judges_cycles else (0, 0)
        own, storages = self.counters.read(), self.collector.storages.read()
        libraries = self.providers.read(self.body.passes)
        pools, objects = _counts.pool_statistics(), sys.getallocatedblocks()
        return session.next_pass(pools, objects, storages, libraries, own, collected)

    def conclude(self, session: Session) -> Report:
        evidence = Evidence(
            faults=self.counters.faults(),
            unwatched=self.counters.unwatched,
            unmeasured=_counts.unmeasured(),
            cycle=self.explainer.cycle,
        )
        if not self.has_lines:
            evidence.unwatched.append("Python lines, as this interpreter's frames cannot be read")
        if not self.counters.has_run_out and session.judge():
            self.explainer.explain_growth(evidence, session.search, self._harness)
        evidence.sources = self.explainer.places.sources
        return session.conclude(evidence)

    def report(self) -> Report:
        with self.passes() as session:
            return self.conclude(session)


def _fail(message: str, report: Report) -> LeakError:
    error = LeakError(message)
    error.report = report
    return error


def require_clean(report: Report) -> None:
    __tracebackhide__ = True
    if not report.is_clean:
        raise _fail(str(report), report)
    # A filter that turns warnings into errors must not fail a check that has passed.
    with warnings.catch_warnings():
        warnings.simplefilter("always", LeakWarning)
        for warning in report.warnings:
            warnings.warn(f"steady, but {warning}", LeakWarning, stacklevel=3)


def check(body: Callable[..., object], /, **options: Unpack[Options]) -> Report:
    """Calls `body` until it is clear whether anything grows.

    `body` takes nothing or the number of the pass, and may be `async`. `docs/python.md` has the
    options: `warmup`, `passes`, `min_time`, `max_time`, `max_retained`, `max_peak`, `settle`,
    `counters`, `watch`, `strict`, `samples` and `report`.
    """
    return Run(body, options).report()


def assert_steady(body: Callable[..., object], /, **options: Unpack[Options]) -> Report:
    """Raises `LeakError` unless `check` is clean."""
    __tracebackhide__ = True
    report = check(body, **options)
    require_clean(report)
    return report


def assert_grows(body: Callable[..., object], /, **options: Unpack[Options]) -> Report:
    """Raises `LeakError` unless `body` grows. Use it as a canary, to show that a check can fail."""
    __tracebackhide__ = True
    report = Run(body, options, must_grow=True).report()
    if not report._is_as_expected:
        raise _fail(f"expected growth, and found none\n{report}", report)
    return report


def measure(body: Callable[..., object], /, **options: Unpack[Options]) -> Readings:
    """Calls `body` for as long as `check` would, and gives the readings with no verdict."""
    run = Run(body, options)
    with run.passes() as session:
        if run.counters.has_run_out:
            raise RuntimeError(run.counters.faults()[0].message)
        return session.readings()
