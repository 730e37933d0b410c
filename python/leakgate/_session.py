"""The native half of one check, behind the types of `_messages`."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import replace

from . import _native, _pytest_state
from ._messages import Evidence, Settings, encode
from ._report import Finding, Readings, Report


class Session:
    def __init__(self, settings: Settings) -> None:
        if test := _pytest_state.running:
            settings = replace(settings, test=test.place)
        if _pytest_state.terminal is not None:
            settings = replace(settings, terminal=os.dup(_pytest_state.terminal))
        _native.open_session(encode(settings))
        self.next_pass, self.judge = _native.next_pass, _native.judge
        self.suspects, self.search = _native.suspects, _native.search
        self.close = _native.close_session

    def readings(self) -> Readings:
        fields = json.loads(_native.readings())
        return Readings(
            passes=fields["passes"], bytes=dict(fields["bytes"]), count=dict(fields["count"])
        )

    def conclude(self, evidence: Evidence) -> Report:
        fields = json.loads(_native.conclude(encode(evidence)))
        findings = tuple(
            Finding(**it | {"chain": tuple(it["chain"]), "notes": tuple(it["notes"])})
            for it in fields["findings"]
        )
        report = Report(**fields | {"findings": findings, "warnings": tuple(fields["warnings"])})
        _pytest_state.add_report(report)
        return report


def report_without_passes(settings: Settings, evidence: Evidence) -> Report:
    with contextlib.closing(Session(settings)) as session:
        return session.conclude(evidence)
