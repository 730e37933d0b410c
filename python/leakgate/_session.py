"""The native half of one check, behind the types of `_messages`."""

from __future__ import annotations

import json
from dataclasses import asdict, replace

from . import _native, _pytest_state
from ._messages import Evidence, Growth, Settings, Verdict, raw_path
from ._report import Finding, Readings, Report


def _encode(message: Settings | Evidence) -> str:
    # A file's name may hold bytes that are no text.
    return json.dumps(asdict(message), ensure_ascii=False).encode(errors="replace").decode()


class Session:
    def __init__(self, settings: Settings) -> None:
        if test := _pytest_state.running:
            settings = replace(settings, test={"name": test.name, "folder": raw_path(test.folder)})
        self._native = _native.Session(_encode(settings))
        self.next_pass = self._native.next_pass

    def readings(self) -> Readings:
        fields = json.loads(self._native.readings())
        return Readings(
            passes=fields["passes"], bytes=dict(fields["bytes"]), count=dict(fields["count"])
        )

    def judge(self) -> Verdict:
        fields = json.loads(self._native.judge())
        return Verdict(**fields | {"growth": [Growth(**it) for it in fields["growth"]]})

    def conclude(self, evidence: Evidence) -> Report:
        fields = json.loads(self._native.conclude(_encode(evidence)))
        findings = tuple(
            Finding(**it | {"chain": tuple(it["chain"]), "notes": tuple(it["notes"])})
            for it in fields["findings"]
        )
        report = Report(**fields | {"findings": findings})
        if _pytest_state.running:
            _pytest_state.running.reports.append(report)
        return report
