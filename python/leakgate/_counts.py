"""The counters that only the interpreter can read."""

from __future__ import annotations

import sys
from typing import Any

# The cache of attribute lookups keeps up to 4,096 names alive, and can take long to fill.
_clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


def _cuda() -> Any:
    """Importing PyTorch or starting CUDA is up to the code under test."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def pool_statistics() -> list[int]:
    """Clears the interpreter's caches. For the GPUs and for pinned memory, if PyTorch has started
    them, it gives the bytes and blocks in use, the bytes and segments reserved, and the peak."""
    _clear_caches()
    cuda = _cuda()
    return [] if cuda is None else [*_device(cuda), *_pinned(cuda)]


def _device(cuda: Any) -> list[int]:
    statistics = [cuda.memory_stats_as_nested_dict(gpu) for gpu in range(cuda.device_count())]
    names = ("allocated_bytes", "allocation", "reserved_bytes", "segment")
    keys = [*((name, "current") for name in names), ("allocated_bytes", "peak")]
    return [sum(stats[name]["all"][moment] for stats in statistics) for name, moment in keys]


def _pinned(cuda: Any) -> list[int]:
    stats: dict[str, Any] = getattr(cuda, "host_memory_stats_as_nested_dict", dict)()
    names = ("active_bytes", "active_requests", "allocated_bytes", "allocations")
    if not all(name in stats for name in names):
        return []
    return [*(stats[name]["current"] for name in names), stats["active_bytes"]["peak"]]


def reset_peaks() -> None:
    if (cuda := _cuda()) is not None:
        for gpu in range(cuda.device_count()):
            cuda.reset_peak_memory_stats(gpu)
        getattr(cuda, "reset_peak_host_memory_stats", lambda: None)()
