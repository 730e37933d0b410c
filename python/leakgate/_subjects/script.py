"""The parts of a finding's script that are the same for each library.

A script copies the definitions that it uses, so each must stand on its own.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import math
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any


class MallInfo(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_size_t * 10)]


MALLINFO = ctypes.CFUNCTYPE(MallInfo)(("mallinfo2", ctypes.CDLL(None)))


def held() -> dict[str, int]:
    gc.collect()
    sys._clear_type_cache()
    heap = MALLINFO().bytes
    torch = sys.modules.get("torch")
    gpus = range(torch.cuda.device_count() if torch and torch.cuda.is_initialized() else 0)
    return {
        "bytes of C heap": heap[4] + heap[7],
        "Python objects": sys.getallocatedblocks(),
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "bytes on GPUs": sum(torch.cuda.memory_reserved(gpu) for gpu in gpus) if torch else 0,
    }


def measured(passes: int) -> Iterator[int]:
    """Fails if the lowest reading of the last quarter is well above that of the second."""
    gc.freeze()
    quarter = passes // 4
    floors = [dict.fromkeys(held(), 1 << 62) for _ in range(4)]
    for number in range(4 * quarter):
        yield number
        # A reading collects garbage, which takes longer with each object that has leaked.
        if number % quarter % (quarter // 16 | 1) == 0:
            floor = floors[number // quarter]
            floor.update({name: min(floor[name], amount) for name, amount in held().items()})
    rates = {name: (floors[3][name] - floors[1][name]) / (2 * quarter) for name in floors[0]}
    grown = [
        f"{rate:,.1f} {name}"
        for name, rate in rates.items()
        if rate >= (16 if name.startswith("bytes") else 0.5)
    ]
    assert not grown, f"each pass leaves {' and '.join(grown)}"


def pass_shape(number: int) -> list[int]:
    return [1 + (number * 20251 >> 3 * place & 7) for place in range(5)]


def on_thread(work: Callable[[], Any]) -> Any:
    """The thread has the 8 MiB of stack that Linux gives a program."""
    results: list[Any] = []
    threading.stack_size(8 << 20)
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    assert results, "the thread failed"
    return results.pop()


def refused() -> contextlib.AbstractContextManager[Any]:
    return contextlib.suppress(Exception)


def assert_refused(step: Callable[[], Any]) -> None:
    try:
        step()
    except Exception:
        return
    raise AssertionError("an invalid step was accepted")


def flattened(nested: Any) -> list[float]:
    if isinstance(nested, list):
        return [number for item in nested for number in flattened(item)]
    return [nested]


def assert_near(nested: Any, expected: list[tuple[float, float] | None]) -> None:
    """Each element that is known comes with the most that rounding can do to it."""
    numbers = flattened(nested)
    assert len(numbers) == len(expected), f"{len(numbers)} elements in place of {len(expected)}"
    for number, right in zip(numbers, expected, strict=True):
        assert right is None or abs(number - right[0]) <= right[1], f"{number} for {right[0]}"


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    ]


CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Foreign:
    """A DLPack tensor that is never freed. Every third element is one, and the rest are zero."""

    def __init__(
        self,
        shape: list[int],
        dtype: str,
        header: tuple[int, int, int] | None,
        offset: int,
        has_deleter: bool,
        has_strides: bool,
    ) -> None:
        """`header` has the version and the flags of a versioned struct."""
        code, one = {
            "float32": (2, struct.pack("f", 1)),
            "float64": (2, struct.pack("d", 1)),
            "float16": (2, struct.pack("e", 1)),
            "bfloat16": (4, struct.pack("H", 0x3F80)),
            "int64": (0, struct.pack("q", 1)),
            "uint8": (1, b"\1"),
            "bool": (6, b"\1"),
        }[dtype]
        count, zero = math.prod(shape), bytes(len(one))
        skipped = zero * offset if count else b""
        elements = b"".join(zero if index % 3 else one for index in range(count))
        strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
        self.data = ctypes.create_string_buffer(skipped + elements)
        self.dims = (ctypes.c_int64 * (2 * len(shape)))(*shape, *strides)
        dims = ctypes.addressof(self.dims)
        data = ctypes.addressof(self.data) if count else None
        element = (code, 8 * len(one), 1, 0)
        tensor = DLTensor(data, (1, 0), len(shape), element, dims)
        tensor.strides = dims + 8 * len(shape) if has_strides else None
        tensor.byte_offset = len(skipped)
        self.deletions = 0
        self.deleter, self.destructor = CALLBACK(self.delete), CALLBACK(self.drop_capsule)
        deleter = ctypes.cast(self.deleter, ctypes.c_void_p).value if has_deleter else 0
        owner = struct.pack("PP", 0, deleter)
        if header is None:
            self.name, managed = b"dltensor", bytes(tensor) + owner
        else:
            start = struct.pack("II", *header[:2]) + owner + struct.pack("Q", header[2])
            self.name, managed = b"dltensor_versioned", start + bytes(tensor)
        self.managed = ctypes.create_string_buffer(managed)

    def delete(self, managed: int) -> None:
        self.deletions += 1

    def drop_capsule(self, capsule: int) -> None:
        self.deletions += ctypes.pythonapi.PyCapsule_IsValid(ctypes.c_void_p(capsule), self.name)

    def capsule(self) -> Any:
        new = ctypes.pythonapi.PyCapsule_New
        new.restype = ctypes.py_object
        return new(self.managed, self.name, self.destructor)


FOREIGN: dict[str, Foreign] = {}


def foreign(
    shape: list[int],
    dtype: str = "float32",
    versioned: bool = True,
    read_only: bool = False,
    offset: int = 0,
    deleter: bool = True,
    strides: bool = True,
    major: int | None = None,
    minor: int | None = None,
    name: str = "",
) -> Any:
    """Calls that are alike share one tensor, so that a loop of them keeps nothing here."""
    usual_minor = 3 if strides else 1
    header = (1 if major is None else major, usual_minor if minor is None else minor, read_only)
    form = (shape, dtype, header if versioned else None, offset, deleter, strides)
    key = name or repr(form)
    if key not in FOREIGN:
        FOREIGN[key] = Foreign(*form)
        # A deleter may run as the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(FOREIGN[key]))
    return FOREIGN[key].capsule()
