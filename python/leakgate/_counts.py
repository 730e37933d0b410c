"""The counters that only the interpreter can read."""

from __future__ import annotations

import functools
import sys
from typing import Any

# The cache of attribute lookups keeps up to 4,096 names alive, and can take long to fill.
_clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache

# The keys of the pinned bytes and blocks in use, and of those reserved: from 2.10, and before.
_PINNED_KEYS = [
    (("active_bytes", "active_requests"), ("allocated_bytes", "allocations")),
    (("allocated_bytes", "allocation"), ("reserved_bytes", "segment")),
]


def _cuda() -> Any:
    """Importing PyTorch or starting CUDA is up to the code under test."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


@functools.cache
def _has_statistics(cuda: Any) -> bool:
    """A pluggable allocator raises."""
    try:
        _device(cuda)
    except (RuntimeError, KeyError):
        return False
    return True


def unmeasured() -> list[str]:
    cuda = _cuda()
    is_blind = cuda is not None and not _has_statistics(cuda)
    return ["PyTorch's device memory, whose allocator keeps no statistics"] if is_blind else []


def pool_statistics() -> list[int]:
    """Clears the interpreter's caches. For the GPUs and for pinned memory, if PyTorch has started
    them, it gives the bytes and blocks in use, the bytes and segments reserved, and the peak."""
    _clear_caches()
    cuda = _cuda()
    return [] if cuda is None or not _has_statistics(cuda) else [*_device(cuda), *_pinned(cuda)]


def gpu_bytes() -> tuple[int, int, int]:
    """The device bytes in use and reserved, and the pinned bytes reserved. It changes nothing."""
    cuda = _cuda()
    if cuda is None or not _has_statistics(cuda):
        return 0, 0, 0
    (used, _, reserved, *_), host = _device(cuda), _host_statistics(cuda)
    pinned = [keys[1][0] for keys in _PINNED_KEYS if all(it in host for it in keys[0] + keys[1])]
    return used, reserved, host[pinned[0]]["current"] if pinned else 0


def _device(cuda: Any) -> list[int]:
    statistics = [cuda.memory_stats_as_nested_dict(gpu) for gpu in range(cuda.device_count())]
    names = ("allocated_bytes", "allocation", "reserved_bytes", "segment")
    keys = [*((name, "current") for name in names), ("allocated_bytes", "peak")]
    return [sum(stats[name]["all"][moment] for stats in statistics) for name, moment in keys]


def _host_statistics(cuda: Any) -> dict[str, Any]:
    return dict(getattr(cuda, "host_memory_stats_as_nested_dict", dict)())


@functools.cache
def _falls_on_free(cuda: Any, name: str) -> bool:
    """In some releases the count of pinned bytes in use only ever rises (pytorch 171662)."""
    block = sys.modules["torch"].empty(1, pin_memory=True)
    held = _host_statistics(cuda)[name]["current"]
    del block
    return bool(_host_statistics(cuda)[name]["current"] < held)


def _pinned(cuda: Any) -> list[int]:
    stats = _host_statistics(cuda)
    for used, reserved in _PINNED_KEYS:
        if all(name in stats for name in (*used, *reserved)):
            names = (*(used if _falls_on_free(cuda, used[0]) else reserved), *reserved)
            return [*(stats[name]["current"] for name in names), stats[names[0]]["peak"]]
    return []


def reset_peaks() -> None:
    if (cuda := _cuda()) is not None and _has_statistics(cuda):
        for gpu in range(cuda.device_count()):
            cuda.reset_peak_memory_stats(gpu)
        getattr(cuda, "reset_peak_host_memory_stats", lambda: None)()
