"""Checks a function: readings after each pass, the rule's verdict, and then an explanation."""

from __future__ import annotations

import contextlib
import json
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import _company, _counts, _native
from ._body import Body
from ._collector import Collector
from ._counters import Counters
from ._explain import explain
from ._options import Options, for_native
from ._report import LeakError, Readings, Report, readings_from, report_from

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


def open_session(options: Options, **more: object) -> _native.Session:
    settings = {**for_native(options), **more}
    if test := _company.running:
        replay = f"pytest {shlex.quote(test.name)}"
        settings.update(test=test.name, folders=[test.folder], replay=replay)
    return _native.Session(json.dumps(settings))


def conclude(session: _native.Session, evidence: dict[str, Any]) -> Report:
    # A file's name may hold bytes that are no text.
    text = json.dumps(evidence, ensure_ascii=False).encode(errors="replace").decode()
    report = report_from(session.conclude(text))
    if _company.running:
        _company.running.reports.append(report)
    return report


class _Run:
    def __init__(self, function: Callable[..., object], options: Options, must_grow: bool) -> None:
        for_native(options)
        self.body = Body(function, options.get("settle"))
        self.counters = Counters(options.get("counters") or {}, options.get("watch") or [])
        self.session = open_session(options, counters=self.counters.names, must_grow=must_grow)
        self.collector = Collector()
        self._warmup = options.get("warmup") or 0
        self._follows_peak = options.get("max_peak") is not None
        self.seconds_per_pass = 0.0

    @contextlib.contextmanager
    def passes(self) -> Iterator[bool]:
        """Runs them, and says whether they ran to a verdict. More can be run inside it."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(_alone())
            stack.callback(self.body.close)
            stack.callback(self.counters.close)
            stack.enter_context(_company.kept_apart())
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
        pools, objects = _counts.at_rest(), sys.getallocatedblocks()
        return self.session.next_pass(pools, objects, storages, own, collected) is not None


def _check(function: Callable[..., object], options: Options, *, must_grow: bool) -> Report:
    run = _Run(function, options, must_grow)
    with run.passes() as has_verdict:
        evidence = {"faults": run.counters.faults(), "unwatched": run.counters.unwatched}
        verdict = json.loads(run.session.judge()) if has_verdict else None
        if verdict and not evidence["faults"]:
            evidence |= explain(run.body, run.collector, verdict, run.seconds_per_pass)
    return conclude(run.session, evidence)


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
    if not any(finding.kind == "growth" for finding in report.findings):
        raise _fail(f"expected growth, and found none\n{report}", report)
    return report


def measure(body: Callable[..., object], /, **options: Unpack[Options]) -> Readings:
    """Calls `body` for as long as `check` would, and gives the readings with no verdict."""
    run = _Run(body, options, must_grow=False)
    with run.passes() as has_verdict:
        if not has_verdict:
            raise RuntimeError(run.counters.faults()[0]["message"])
        return readings_from(run.session.readings())
