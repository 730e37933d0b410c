"""What the command calls, beside a library's operations."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _counts, _cycles

library: ModuleType
has_frozen_leaks = False


def start(name: str) -> ModuleType:
    """Imports the library. From here on only `settle` collects cycles, so that they are seen."""
    global library
    library = importlib.import_module(f"{__package__}.{name}")
    library.prepare()
    warnings.simplefilter("ignore")
    gc.collect()
    gc.freeze()
    gc.disable()
    return library


def within(
    operation: Callable[..., Any],
    arguments: list[Any],
    no_grad: bool,
    save_on_cpu: bool,
    streams: list[Any],
) -> Any:
    with contextlib.ExitStack() as blocks:
        if no_grad:
            blocks.enter_context(library.no_grad())
        if save_on_cpu:
            blocks.enter_context(library.save_on_cpu())
        for stream in streams:
            blocks.enter_context(library.on(stream))
        return operation(*arguments)


def _collect(survivors_max: int) -> None:
    """Each collection would go through all that has leaked, unless that is frozen."""
    global has_frozen_leaks
    gc.collect()
    if len(gc.get_objects()) > survivors_max:
        has_frozen_leaks = True
        gc.freeze()


def settle() -> list[int]:
    library.settle()
    _collect(2000)
    return _counts.pool_statistics()


def drain() -> list[int]:
    _collect(200)
    library.restart()
    return _counts.pool_statistics()


def holder(live: list[Any]) -> str:
    """A `Holder` or `None`, as JSON."""
    if has_frozen_leaks:
        gc.unfreeze()
    found = _cycles.holder_of_unreached(live)
    if has_frozen_leaks:
        gc.freeze()
    return json.dumps(found)
