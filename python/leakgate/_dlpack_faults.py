"""What a producer or a consumer of DLPack can do wrong.

Each member has its part of a fingerprint, which may never change, and then its words in a report.
"""

from __future__ import annotations

from enum import Enum

from ._messages import Fault, FaultKind


class When(Enum):
    ALWAYS = "", ""
    UNCONSUMED = " when nobody consumes the capsule", " when nobody consumes the capsule"
    DELETED = " after its deleter has run", " after its deleter has run"
    IMPORTED = " after an import", " after an import"
    REFUSED = " after an import that it refuses", " after an import that it refuses"
    ARRAY_LIVES = " while its array lives", " while its array lives"
    VIEW_LIVES = " while a view of its array lives", " while a view of its array lives"
    OUTLIVED = " when the capsule outlives the array", " when the capsule outlives the array"
    IMPORTED_TWICE = " after a second import", " after a second import"
    BAD_DTYPE = " after an import of an unknown dtype", " after an import of an unknown dtype"
    BAD_DEVICE = " after an import of an unknown device", " after an import of an unknown device"
    BAD_VERSION = " after an import of an unknown version", " after an import of an unknown version"


class Misuse(Enum):
    FREES = "the producer frees memory that is lent", "the producer frees memory that is lent"
    KEEPS = "the producer keeps its array", "the producer keeps its array"
    DELETES_EARLY = "the consumer runs the deleter", "the consumer runs the deleter"
    DELETES_TWICE = "the consumer runs the deleter twice", "the consumer runs the deleter twice"
    NEVER_DELETES = "the consumer never runs the deleter", "the consumer never runs the deleter"
    REIMPORTS = "the consumer imports one capsule twice", "the consumer imports one capsule twice"


_KINDS: dict[Misuse, FaultKind] = {
    Misuse.FREES: "early-release",
    Misuse.KEEPS: "late-release",
    Misuse.REIMPORTS: "error",
}


def fault(misuse: Misuse, when: When, cases: list[str]) -> Fault:
    key, message = (what + then for what, then in zip(misuse.value, when.value, strict=True))
    return Fault(_KINDS.get(misuse, "deleter"), key, message, [f"with {it}" for it in cases])
