"""The running pytest test, and how pytest's own records are kept out of a check.

pytest keeps each warning, log record and line that a test gives, which would look like a leak.
"""

from __future__ import annotations

import contextlib
import io
import json
import logging
import os
import sys
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._messages import TestPlace, raw_path
from ._report import Report


@dataclass
class Test:
    name: str
    folder: str
    fixtures: Collection[str]
    reports: list[Report] = field(default_factory=list)
    has_checked: bool = False
    is_repeated: bool = False
    """By `--leakgate`."""

    @property
    def place(self) -> TestPlace:
        return {"name": self.name, "folder": raw_path(self.folder), "is_repeated": self.is_repeated}


running: Test | None = None
"""The plugin sets it."""
terminal: int | None = None
"""A descriptor for standard error that pytest does not capture."""


@contextlib.contextmanager
def inside(test: Test) -> Iterator[None]:
    global running
    outer, running = running, test
    try:
        yield
    finally:
        running = outer


def warn(item: Any, message: str) -> None:
    """It fails no test, whatever the filters."""
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        item.warn(sys.modules["pytest"].PytestWarning(message))


def warn_of_unmatched(item: Any, test: Test, fingerprints: list[str]) -> None:
    for warning in _native.unmatched(json.dumps([test.place, fingerprints])):
        warn(item, warning)


def add_report(report: Report) -> None:
    if running:
        running.reports.append(report)
        running.has_checked = True


@contextlib.contextmanager
def reports_left_out() -> Iterator[None]:
    reports = running.reports if running else []
    earlier = len(reports)
    yield
    del reports[earlier:]


@contextlib.contextmanager
def _warning_once() -> Iterator[None]:
    """Filters still turn warnings into errors."""
    with warnings.catch_warnings(record=False):
        earlier, seen = warnings._showwarnmsg, set()  # type: ignore[attr-defined]
        recorder = warnings._showwarnmsg_impl  # type: ignore[attr-defined]

        def show(message: Any) -> None:
            # `pytest.warns` in the body has put its own recorder there.
            if warnings._showwarnmsg_impl is not recorder:  # type: ignore[attr-defined]
                earlier(message)
            elif (place := (message.category, message.filename, message.lineno)) not in seen:
                seen.add(place)
                earlier(message)

        warnings._showwarnmsg = show  # type: ignore[attr-defined]
        try:
            yield
        finally:
            warnings._showwarnmsg = earlier  # type: ignore[attr-defined]


def _is_pytests(obj: object) -> bool:
    return type(obj).__module__.startswith("_pytest.")


def _log_handlers() -> list[Any]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = {it for logger in loggers for it in getattr(logger, "handlers", [])}
    return [it for it in handlers if _is_pytests(it) and hasattr(it, "records")]


def captures() -> list[object]:
    """The containers in which pytest keeps a test's output and log records."""
    logs = [it for handler in _log_handlers() for it in (handler.records, handler.stream)]
    return [*logs, *filter(_is_pytests, (sys.stdout, sys.stderr))]


@contextlib.contextmanager
def capture_suspended() -> Iterator[None]:
    """A test that asks for `caplog` or `capsys` keeps its capture."""
    fixtures = running.fixtures if running else ()
    with contextlib.ExitStack() as undo:
        undo.enter_context(_warning_once())
        for handler in _log_handlers():
            # A read has a `StringIO` keep its text in a buffer, which the search for holders finds.
            handler.stream.readline(0)
        for handler in () if "caplog" in fixtures else _log_handlers():
            undo.callback(handler.setLevel, handler.level)
            handler.setLevel(sys.maxsize)
        for name, redirect in [
            ("stdout", contextlib.redirect_stdout),
            ("stderr", contextlib.redirect_stderr),
        ]:
            stream = getattr(sys, name)
            is_in_memory = isinstance(getattr(stream, "buffer", None), io.BytesIO)
            is_read = any(name.startswith(("capsys", "capteesys")) for name in fixtures)
            if _is_pytests(stream) and is_in_memory and not is_read:
                undo.enter_context(redirect(undo.enter_context(open(os.devnull, "w"))))
        yield
