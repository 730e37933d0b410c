"""A check that is cheap enough for each input of a property test, and each test of a suite."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from . import _hypothesis, _pytest_state, _screening
from ._body import Body
from ._check import Run, alone, require_clean
from ._counters import Counters
from ._harness import DIRECT, Harness
from ._options import Options, settings_from
from ._report import Report
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A screening cannot tell whether these are met.
_FOR_THE_RULE_ALONE = ("passes", "min_time", "max_retained", "max_peak", "report")
# A brief check tells a leak that is known or confirmed. With slow calls it would save no time.
_BRIEF_PASSES, _BRIEF_CALL_SECONDS_MAX = 64, 0.02
_SHRINKING_PASSES = 16

_confirmed: set[str] = set()
"""The sites of what the full rule has found in this process."""
_shrinking: dict[Hashable, Report] = {}
"""The same for Hypothesis, by stacks, which take no search for holders to get."""


def _is_screened_clean(body: Body, options: Options, harness: Harness) -> bool:
    settings = settings_from(options)
    if any(options.get(name) is not None for name in _FOR_THE_RULE_ALONE):
        return False
    with alone(), contextlib.closing(body), _pytest_state.capture_suspended():
        for _ in range(settings.warmup):
            body.run()
        counters = Counters(options.get("counters") or {}, options.get("watch") or [])
        with contextlib.closing(counters):
            is_patient = not (_shrinking and _hypothesis.is_searching())
            return _screening.is_clean(
                body.run,
                harness,
                counters.read_with_losses,
                is_patient=is_patient,
                is_strict=settings.strict,
            )


def _largest_site(session: Session) -> Hashable:
    suspects = session.suspects()
    return (suspects[0][0], *map(tuple, suspects[0][1][:1])) if suspects else None


def _shortened(options: Options, passes: int) -> Options:
    return {**options, "passes": passes, "min_time": 0, "report": None}


def report_on(function: Callable[..., object], options: Options, harness: Harness) -> Report | None:
    """`None` if a screening clears it."""
    body, started = Body(function, options.get("settle")), time.perf_counter()
    if _is_screened_clean(body, options, harness):
        return None
    is_fast = time.perf_counter() - started < _BRIEF_CALL_SECONDS_MAX * body.passes
    if _shrinking and _hypothesis.is_searching():
        run = Run(function, _shortened(options, _SHRINKING_PASSES), harness)
        with run.passes(collects_first=False) as session:
            if (earlier := _shrinking.get(_largest_site(session))) is not None:
                return earlier
    if is_fast and not _hypothesis.is_final():
        # It is not the test's result unless it is returned.
        with _pytest_state.reports_left_out():
            report = Run(function, _shortened(options, _BRIEF_PASSES), harness).report()
        if report.findings and all(it.is_known or it._site in _confirmed for it in report.findings):
            _pytest_state.add_report(report)
            return report
    run = Run(function, options, harness)
    with run.passes() as session:
        site, report = _largest_site(session), run.conclude(session)
    _confirmed.update(finding._site for finding in report.findings)
    if site and report.findings and not report.is_clean and _hypothesis.is_searching():
        _shrinking[site] = report
    return report


def assert_no_leak(body: Callable[..., object], /, **options: Unpack[Options]) -> None:
    """Raises `LeakError` if `body`, which must do the same each time, keeps memory.

    A body that keeps nothing after its first two calls is called six times. So this suits each
    input of Hypothesis. Any other body goes on to `check`, with these options.
    """
    __tracebackhide__ = True
    if test := _pytest_state.running:
        test.has_checked = True
    with _hypothesis.outside_deadline():
        report = report_on(body, options, DIRECT)
    if report is not None:
        require_clean(report)
