"""The native half of one check, behind the types of `_messages`."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import replace

from . import _native, _pytest_state
from ._messages import Evidence, Settings, encode, raw_path
from ._report import Finding, Readings, Report


class Session:
    def __init__(self, settings: Settings) -> None:
        if test := _pytest_state.running:
            settings = replace(settings, test={"name": test.name, "folder": raw_path(test.folder)})
        if _pytest_state.terminal is not None:
            settings = replace(settings, terminal=os.dup(_pytest_state.terminal))
        self._native = _native.Session(encode(settings))
        self.next_pass, self.judge = self._native.next_pass, self._native.judge
        self.search, self.close = self._native.search, self._native.close

    def readings(self) -> Readings:
        fields = json.loads(self._native.readings())
        return Readings(
            passes=fields["passes"], bytes=dict(fields["bytes"]), count=dict(fields["count"])
        )

    def conclude(self, evidence: Evidence) -> Report:
        fields = json.loads(self._native.conclude(encode(evidence)))
        findings = tuple(
            Finding(**it | {"chain": tuple(it["chain"]), "notes": tuple(it["notes"])})
            for it in fields["findings"]
        )
        report = Report(**fields | {"findings": findings, "warnings": tuple(fields["warnings"])})
        if _pytest_state.running:
            _pytest_state.running.reports.append(report)
        return report


def report_without_passes(settings: Settings, evidence: Evidence) -> Report:
    with contextlib.closing(Session(settings)) as session:
        return session.conclude(evidence)
