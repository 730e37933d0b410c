"""Gathers the results of all tests, in the process that has the terminal."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from typing import Any

import pytest

from .. import _native
from .._messages import RawPath, raw_path
from .judging import Leak, Result

_TESTS_SHOWN = 3
_REASONS_SHOWN = 8


def _tests(count: int) -> str:
    return f"{count:,} test{'s' * (count != 1)}"


class Summary:
    def __init__(self, config: pytest.Config, accepts: bool) -> None:
        self._config, self._accepts = config, accepts
        self._judged = 0
        self._not_judged = defaultdict[str, list[str]](list)
        self._by_site = defaultdict[str, list[tuple[str, Leak]]](list)
        self._new: dict[str, tuple[str, Leak, RawPath]] = {}
        self._closing_lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result: Result | None = getattr(report, "leakgate", None)
        if result is None:
            return
        if result["status"] == "not judged":
            self._not_judged[result["reason"]].append(report.nodeid)
            return
        self._judged += 1
        for leak in result["leaks"]:
            self._by_site[leak["site"]].append((report.nodeid, leak))
            if not leak["is_known"]:
                self._new.setdefault(leak["fingerprint"], (report.nodeid, leak, result["folder"]))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        problem = None
        option = self._config.option
        if not (self._judged or option.collectonly or option.setuponly or option.showfixtures):
            problem = "no test was judged"
        if self._accepts:
            try:
                self._accept()
            except OSError as error:
                problem = str(error)
        if problem and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            self._closing_lines.append(f"failed: {problem}")

    def _accept(self) -> None:
        root, paths = raw_path(self._config.rootpath), []
        for test, leak, folder in sorted(self._new.values(), key=lambda it: it[0]):
            entry = {
                "fingerprint": leak["fingerprint"],
                "reason": leak["summary"],
                "link": "not tracked yet",
                "test": test.encode(errors="replace").decode(),
            }
            paths.append(os.path.abspath(_native.add_known(json.dumps([folder, root, entry]))))
        for path in dict.fromkeys(paths):
            self._closing_lines.append(f"added {paths.count(path)} to the known findings in {path}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        write, is_verbose = terminalreporter.write_line, self._config.option.verbose > 0

        def write_tests(tests: list[str]) -> None:
            shown = tests if is_verbose else tests[:_TESTS_SHOWN]
            for test in shown:
                write(f"    {test}")
            if len(tests) > len(shown):
                write(f"    and {len(tests) - len(shown):,} more; -v lists them")

        terminalreporter.section("leakgate")
        for found in sorted(self._by_site.values(), key=len, reverse=True):
            is_known = all(leak["is_known"] for _, leak in found)
            write(f"{'known ' * is_known}{found[0][1]['summary']}, in {_tests(len(found))}:")
            write_tests([test for test, _ in found])
        reasons = sorted(self._not_judged.items(), key=lambda it: -len(it[1]))
        for reason, tests in reasons if is_verbose else reasons[:_REASONS_SHOWN]:
            write(f"{_tests(len(tests))} not judged, since {reason}:")
            write_tests(tests)
        leaking = {
            test for it in self._by_site.values() for test, leak in it if not leak["is_known"]
        }
        not_judged = sum(map(len, self._not_judged.values()))
        known = {test for it in self._by_site.values() for test, _ in it} - leaking
        counts = f"{len(leaking):,} leaking, " + f"{len(known):,} known to leak, " * bool(known)
        write(f"{_tests(self._judged)} judged, {counts}{not_judged:,} not judged")
        if leaking and not self._accepts:
            write("help: `--leakgate-accept` lists today's findings as known in `leakgate.toml`")
        for line in self._closing_lines:
            write(line)
