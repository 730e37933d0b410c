"""What a check gives back."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that went wrong."""

    kind: str
    """`growth`, `late-release`, `deleter` and so on."""
    resource: str
    """`storages`, `c-heap`, `python-objects` and so on, or the name of your own counter."""
    message: str
    """The finding in one sentence."""
    fingerprint: str
    """The same for the same fault on every run. `leakgate.toml` lists these."""
    is_known: bool
    """`leakgate.toml` lists it, so it fails nothing."""
    bytes_per_pass: float | None
    """For growth, the bytes that each pass adds."""
    count_per_pass: float | None
    """For growth, the objects, blocks or other things that each pass adds."""
    holder: str | None
    """The variable or the global from which the memory is reached."""
    chain: tuple[str, ...]
    """The references from the holder to the memory."""
    file: str | None
    """With `line`, where the memory was made."""
    line: int | None
    """From 1."""
    notes: tuple[str, ...]
    """Further facts, a sentence each."""

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def _finding(fields: dict[str, Any]) -> Finding:
    frames = [frame for origin in fields["origins"][:1] for frame in origin["frames"]]
    place: dict[str, Any] = min(frames, key=lambda frame: frame["code"] != "user", default={})
    plain = ("kind", "resource", "message", "fingerprint", "bytes_per_pass", "count_per_pass")
    return Finding(
        **{name: fields[name] for name in plain},
        is_known=fields["known"],
        holder=fields["holder"],
        chain=tuple(hop["what"] for holder in fields["holders"][:1] for hop in holder["hops"]),
        file=place.get("file"),
        line=place.get("line"),
        notes=tuple(fields["notes"]),
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """What a check saw. `str` gives it as text."""

    is_clean: bool
    """There is a verdict, and no finding that `leakgate.toml` does not list."""
    findings: tuple[Finding, ...]
    """The likeliest cause first. Known findings are among them."""
    undecided: str | None
    """Why there is no verdict, if there is none."""
    passes: int
    """How many were judged, after the warm-up."""
    _text: str

    def __repr__(self) -> str:
        return self._text

    def __bool__(self) -> bool:
        raise TypeError("a report is neither true nor false; use `report.is_clean`")


def report_from(text: str) -> Report:
    fields = json.loads(text)
    fields["findings"] = tuple(map(_finding, fields["findings"]))
    return Report(_text=fields.pop("text"), **fields)


class LeakError(AssertionError):
    """A check that had to pass did not."""

    report: Report
    """It is set on the errors that leakgate raises."""


@dataclass(frozen=True, kw_only=True)
class Readings:
    """Every counter after each pass, by the name of its resource.

    A counter of your own that has a resource's name, such as `threads`, is under `counter:threads`.
    """

    passes: int
    bytes: dict[str, list[int]] = field(repr=False)
    count: dict[str, list[int]] = field(repr=False)


def readings_from(text: str) -> Readings:
    fields = json.loads(text)
    units: dict[str, dict[str, list[int]]] = {"bytes": {}, "count": {}}
    for resource, unit, readings in fields["series"]:
        units[unit][resource] = readings
    return Readings(passes=fields["passes"], **units)
