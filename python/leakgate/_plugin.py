"""The pytest plugin."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Generator

import pytest

from . import _native, _pytest_state
from ._check import assert_steady
from ._report import Report


@pytest.fixture
def steady() -> Callable[..., Report]:
    """`steady(body, **options)` fails the test unless `body` runs in constant memory."""
    return assert_steady


def pytest_configure(config: pytest.Config) -> None:
    outer, terminal = _pytest_state.terminal, os.dup(2)
    _pytest_state.terminal = terminal

    def restore() -> None:
        _pytest_state.terminal = outer
        os.close(terminal)

    config.add_cleanup(restore)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, None]:
    name = item.nodeid.encode(errors="replace").decode()
    test = _pytest_state.Test(name, str(item.path.parent), getattr(item, "fixturenames", ()))
    outer, _pytest_state.running = _pytest_state.running, test
    yield
    _pytest_state.running = outer
    findings = [finding for report in test.reports for finding in report.findings]
    if test.reports and all(report.is_clean for report in test.reports):
        seen = [finding.fingerprint for finding in findings]
        for warning in _native.unmatched(test.name, [test.folder], seen):
            _warn(item, warning)


def _warn(item: pytest.Item, message: str) -> None:
    """A fault that has been fixed fails no test, whatever the filters."""
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        item.warn(pytest.PytestWarning(message))
