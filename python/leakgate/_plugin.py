"""The pytest plugin."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from typing import Any

import pytest

from . import _pytest_state
from ._check import assert_steady
from ._report import Report
from ._suite.judging import TEST, Judge
from ._suite.summary import Summary


@pytest.fixture
def steady() -> Callable[..., Report]:
    """`steady(body, **options)` fails the test unless `body` runs in constant memory."""
    return assert_steady


def pytest_addoption(parser: pytest.Parser) -> None:
    group, about = parser.getgroup("leakgate"), "repeat each passing test, and fail those that leak"
    group.addoption("--leakgate", action="store_true", default=None, help=about)
    group.addoption(
        "--no-leakgate", action="store_false", dest="leakgate", help="override `leakgate = true`"
    )
    group.addoption(
        "--leakgate-accept",
        action="store_true",
        help="as --leakgate, but add each finding to leakgate.toml and fail no test",
    )
    parser.addini("leakgate", about, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    outer, terminal = _pytest_state.terminal, os.dup(2)
    _pytest_state.terminal = terminal

    def restore() -> None:
        _pytest_state.terminal = outer
        os.close(terminal)

    config.add_cleanup(restore)
    config.addinivalue_line(
        "markers",
        "leakgate(skip=False, **options): under --leakgate, skip the check or give it options",
    )
    is_asked, accepts = config.option.leakgate, config.option.leakgate_accept
    if accepts or (config.getini("leakgate") if is_asked is None else is_asked):
        config.pluginmanager.register(Judge(accepts), "leakgate-judge")
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(Summary(config, accepts), "leakgate-summary")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    if _pytest_state.running and _pytest_state.running is item.stash.get(TEST, None):
        # It is a repeat.
        yield
        return
    name, fixtures = (
        item.nodeid.encode(errors="replace").decode(),
        getattr(item, "fixturenames", ()),
    )
    test = item.stash[TEST] = _pytest_state.Test(name, str(item.path.parent), fixtures)
    with _pytest_state.inside(test):
        outcome = yield
    reports, test.reports = test.reports, []
    if test.has_checked and outcome.excinfo is None and all(it.is_clean for it in reports):
        seen = [finding.fingerprint for report in reports for finding in report.findings]
        _pytest_state.warn_of_unmatched(item, test, seen)
    is_ours = getattr(item, "funcargs", {}).get("steady") is assert_steady
    if is_ours and not test.has_checked and outcome.excinfo is None:
        _pytest_state.warn(
            item, "this test requests `steady` and never calls it, so it checks nothing"
        )
