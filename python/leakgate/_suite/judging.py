"""Checks a test that has passed, and puts the result into its report."""

from __future__ import annotations

import contextlib
import traceback
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, Literal, TypedDict

import pytest

from .. import _pytest_state
from .._messages import RawPath
from .._no_leak import report_on
from .._options import Options, settings_from
from .._report import Report
from .repeats import DOCTEST_GLOBALS, Repeats, SuiteHarness, Unrepeatable

TEST = pytest.StashKey[_pytest_state.Test]()
_TIMEOUT = pytest.StashKey[object]()
_TEARDOWN_ERROR = pytest.StashKey[BaseException]()
_REPEAT_SECONDS_MIN = 30
_MANY_REPEATS = 16
_IF_DISTURBED = (
    "If this passes without --leakgate, the repeats of an earlier test have changed state that it\n"
    "reads. Mark that test `@pytest.mark.leakgate(skip=True)`."
)
# The rule's time, in seconds. It must allow for 16 runs, which tracking slows.
_TIME_MIN, _TIME_MAX, _TIME_IN_RUNS = 10, 60, 128


class Leak(TypedDict):
    site: str
    fingerprint: str
    is_known: bool
    summary: str


class Result(TypedDict):
    """It is `leakgate` of the test's report, and so passes from a worker of xdist."""

    status: Literal["judged", "not judged"]
    reason: str
    leaks: list[Leak]
    folder: RawPath


def _leaks_in(report: Report) -> list[Leak]:
    leaks: list[Leak] = []
    for it in report.findings:
        place = f", made at {it.file}:{it.line}" if it.file else ""
        holder = f", held by `{it.holder}`" if it.holder else ""
        if all(leak["fingerprint"] != it.fingerprint for leak in leaks):
            summary = f"{it}{place}{holder}"
            leaks.append(
                Leak(
                    site=it._site, fingerprint=it.fingerprint, is_known=it.is_known, summary=summary
                )
            )
    return leaks


def _options_of(item: pytest.Item) -> dict[str, Any]:
    markers = list(item.iter_markers("leakgate"))
    if any(marker.args for marker in markers):
        raise TypeError("it takes keywords alone, as in `leakgate(skip=True)`")
    options = {key: value for it in reversed(markers) for key, value in it.kwargs.items()}
    checked: Any = {key: value for key, value in options.items() if key != "skip"}
    settings_from(checked)
    return options


@contextlib.contextmanager
def _without_timeout(item: pytest.Item) -> Iterator[None]:
    """pytest-timeout's limit is for one run."""
    settings: Any = item.stash.get(_TIMEOUT, None)
    is_running = settings is not None and not settings.func_only
    if is_running:
        item.ihook.pytest_timeout_cancel_timer(item=item)
    try:
        yield
    finally:
        if is_running:
            item.ihook.pytest_timeout_set_timer(item=item, settings=settings)


class Judge:
    def __init__(self, accepts: bool) -> None:
        self._accepts, self._has_repeated = accepts, False
        self._much_repeated = deque[str](maxlen=5)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: object) -> None:
        item.stash[_TIMEOUT] = settings

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.DoctestItem) and DOCTEST_GLOBALS not in item.stash:
            item.stash[DOCTEST_GLOBALS] = dict(item.dtest.globs)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        outcome = yield
        report = outcome.get_result()
        # A subtest has a report too, while the test is running.
        is_of_test = report.when == "call" and _pytest_state.running is not item.stash.get(
            TEST, None
        )
        if is_of_test and report.passed and not hasattr(report, "wasxfail") and TEST in item.stash:
            report.leakgate = self._judge(item, report, item.stash[TEST])
        elif report.failed and self._has_repeated and _pytest_state.running is None:
            report.sections.append(("leakgate", "\n".join([_IF_DISTURBED, *self._much_repeated])))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, None]:
        outcome = yield
        if _TEARDOWN_ERROR in item.stash:
            outcome.force_exception(item.stash[_TEARDOWN_ERROR])
            del item.stash[_TEARDOWN_ERROR]

    def _judge(
        self, item: pytest.Item, report: pytest.TestReport, test: _pytest_state.Test
    ) -> Result:
        def not_judged(reason: str) -> Result:
            return Result(status="not judged", reason=reason, leaks=[], folder=[])

        try:
            given = _options_of(item)
        except (TypeError, ValueError) as error:
            report.outcome, report.longrepr = "failed", f"the marker `leakgate` is wrong: {error}"
            return not_judged("its marker is wrong")
        if given.pop("skip", False):
            return not_judged("its marker skips it")
        if test.has_checked:
            return Result(status="judged", reason="", leaks=[], folder=[])
        if getattr(getattr(item, "function", None), "is_hypothesis_test", False):
            return not_judged("Hypothesis gives it other inputs each time; use `assert_no_leak`")
        max_time = min(max(_TIME_MIN, _TIME_IN_RUNS * report.duration), _TIME_MAX)
        options: Options = {"max_time": max_time, **given}  # type: ignore[typeddict-item]
        repeats = Repeats(item, max(_REPEAT_SECONDS_MIN, _TIME_IN_RUNS * report.duration))
        try:
            test.is_repeated = True
            with _pytest_state.inside(test), repeats.unreported(), _without_timeout(item):
                found = report_on(repeats, options, SuiteHarness(item.config, repeats))
        except Unrepeatable as error:
            if repeats.teardown_error:
                item.stash[_TEARDOWN_ERROR] = repeats.teardown_error
            return not_judged(f"a repeat raises `{error}`")
        # One test's check must not end the whole run, and must not pass either.
        except Exception as error:
            report.outcome = "failed"
            report.longrepr = f"leakgate could not check this test:\n{traceback.format_exc()}"
            return not_judged(f"leakgate failed with {type(error).__name__}: {error}")
        finally:
            self._has_repeated = True
            if repeats.count > _MANY_REPEATS:
                self._much_repeated.append(f"{item.nodeid} had {repeats.count:,} repeats.")
        leaks = [] if found is None else _leaks_in(found)
        if found is not None:
            if found.undecided and all(leak["is_known"] for leak in leaks):
                return not_judged(found.undecided)
            if not found.is_clean and not self._accepts:
                report.outcome, report.longrepr = "failed", str(found)
            for warning in found.warnings if found.is_clean else ():
                _pytest_state.warn(item, f"steady, but {warning}")
        _pytest_state.warn_of_unmatched(item, test, [it["fingerprint"] for it in leaks])
        return Result(
            status="judged", reason="", leaks=leaks, folder=test.place["folder"] if leaks else []
        )
