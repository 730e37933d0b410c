"""The options of a check."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import Any, TypedDict

from ._messages import Settings, raw_path

_PASSES_MIN = 8
_WHOLE_MAX = 2**63 - 1


class Options(TypedDict, total=False):
    """`docs/python.md` says what each does."""

    warmup: int
    passes: int | None
    min_time: float | timedelta
    max_time: float | timedelta
    max_retained: int | None
    max_peak: int | None
    settle: Callable[[], object] | None
    counters: Mapping[str, Callable[[], int]]
    watch: Sequence[object]
    strict: bool
    samples: bool
    report: str | os.PathLike[str] | None


def _whole(name: str, value: object, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"`{name}` is a whole number, and got {value!r}")
    if not least <= value <= _WHOLE_MAX:
        raise ValueError(f"`{name}` is from {least} to 2**63 - 1, and got {value}")
    return value


def _seconds(name: str, value: object) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, (int, float)) or isinstance(seconds, bool):
        raise TypeError(f"`{name}` is seconds or a timedelta, and got {value!r}")
    if seconds < 0 or math.isnan(seconds):
        raise ValueError(f"`{name}` is 0 or more, and got {value}")
    return min(seconds, _WHOLE_MAX)


def settings_from(options: Options) -> Settings:
    """Checks them all, and gives those that the rule and the report need."""
    known = list(Options.__annotations__)
    for name in options.keys() - set(known):
        guess = get_close_matches(name, known, 1)
        advice = f"did you mean `{guess[0]}`?" if guess else f"the options are {', '.join(known)}"
        raise TypeError(f"unknown option `{name}`; {advice}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if not callable(given.get("settle", print)):
        raise TypeError("`settle` is a function")
    counters = given.get("counters", {})
    if not isinstance(counters, Mapping) or not all(map(callable, counters.values())):
        raise TypeError('`counters` maps names to functions, as in {"queue": lambda: len(queue)}')
    if not isinstance(given.get("watch", []), (list, tuple)):
        raise TypeError("`watch` is a list of objects, as in `watch=[array]`")

    def whole(name: str, least: int = 0) -> int | None:
        return _whole(name, given[name], least) if name in given else None

    def seconds(name: str) -> float | None:
        return _seconds(name, given[name]) if name in given else None

    return Settings(
        warmup=whole("warmup") or 0,
        passes=whole("passes", _PASSES_MIN),
        min_time=seconds("min_time"),
        max_time=seconds("max_time"),
        max_retained=whole("max_retained"),
        max_peak=whole("max_peak"),
        strict=bool(given.get("strict")),
        report=raw_path(given["report"]) if "report" in given else None,
    )
