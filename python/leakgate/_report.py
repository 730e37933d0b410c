"""What a check gives back."""

from __future__ import annotations

from dataclasses import dataclass, field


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
    """For growth, the objects, blocks or other units that each pass adds."""
    cause: str | None
    """For growth: `held`, `lost`, `fragmentation`, `copy-on-write` or `untracked`, where known."""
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
    _site: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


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
    warnings: tuple[str, ...]
    """What a steady verdict must not hide, such as 64 MiB that were kept. They fail nothing."""
    _text: str
    _is_as_expected: bool

    def __repr__(self) -> str:
        return self._text

    def __bool__(self) -> bool:
        raise TypeError("a report is neither true nor false; use `report.is_clean`")


class LeakWarning(UserWarning):
    """A check has passed, and its report has warnings."""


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
