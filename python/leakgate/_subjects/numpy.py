"""The operations of the `.leak` language, on NumPy.

A script for a finding copies the definitions that it uses, so each must stand on its own.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Unsupported(Exception):
    """The library documents that it has no such step."""


def title() -> str:
    return f"numpy {np.__version__}"


def gpus() -> int:
    return 0


def prepare() -> None:
    restart()


def is_unsupported(error: BaseException) -> bool:
    # An array from the legacy struct is read-only, and so cannot be exported through that struct.
    words = ("read-only", "readonly", "DLPack only supports")
    return isinstance(error, Unsupported) or any(part in str(error) for part in words)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError)


def restart() -> None:
    np.random.seed(0)


def watch(array: NDArray[Any]) -> tuple[int, Callable[[], bool]] | None:
    """What tells its memory from others, and a function that says whether that is gone."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if not array.flags.owndata:
        return None
    reference = weakref.ref(array)
    return id(reference), lambda: reference() is None


def values(array: NDArray[Any]) -> Any:
    return array.tolist()


def given(numbers: list[float], like: NDArray[Any]) -> NDArray[Any]:
    like[...] = np.reshape(numbers, like.shape)
    return like


def no_grad() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext()


def element_type(dtype: str, requires_grad: bool) -> str:
    if requires_grad:
        raise Unsupported("NumPy has no gradients")
    return dtype


def zeros(
    shape: list[int], device: str = "cpu", dtype: str = "float32", requires_grad: bool = False
) -> NDArray[Any]:
    return np.zeros(shape, element_type(dtype, requires_grad))


def ones(
    shape: list[int], device: str = "cpu", dtype: str = "float32", requires_grad: bool = False
) -> NDArray[Any]:
    return np.ones(shape, element_type(dtype, requires_grad))


def randn(
    shape: list[int], device: str = "cpu", dtype: str = "float32", requires_grad: bool = False
) -> NDArray[Any]:
    return np.array(np.random.standard_normal(shape), element_type(dtype, requires_grad))


def typed(result: Any, *operands: Any) -> NDArray[Any]:
    """With no dimensions a result is a scalar, and before NumPy 2 it may be of a wider type."""
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    return np.asarray(result, arrays[0].dtype)


def add(input: Any, other: Any) -> NDArray[Any]:
    return typed(input + other, input, other)


def sub(input: Any, other: Any) -> NDArray[Any]:
    return typed(input - other, input, other)


def mul(input: Any, other: Any) -> NDArray[Any]:
    return typed(input * other, input, other)


def div(input: Any, other: Any) -> NDArray[Any]:
    return typed(input / other, input, other)


def matmul(input: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    return typed(input @ other, input)


def exp(input: NDArray[Any]) -> NDArray[Any]:
    return typed(np.exp(input), input)


def tanh(input: NDArray[Any]) -> NDArray[Any]:
    return typed(np.tanh(input), input)


def relu(input: NDArray[Any]) -> NDArray[Any]:
    return typed(np.maximum(input, 0), input)


def sum_all(input: NDArray[Any]) -> NDArray[Any]:
    return typed(input.sum(), input)


def mean(input: NDArray[Any]) -> NDArray[Any]:
    return typed(input.mean(), input)


def add_(input: NDArray[Any], other: Any) -> Any:
    return np.add(input, other, out=input)


def mul_(input: NDArray[Any], other: Any) -> Any:
    return np.multiply(input, other, out=input)


def exp_(input: NDArray[Any]) -> Any:
    return np.exp(input, out=input)


def relu_(input: NDArray[Any]) -> Any:
    return np.maximum(input, 0, out=input)


def narrow(input: NDArray[Any], dim: int, start: int, length: int) -> NDArray[Any]:
    if start + length > input.shape[dim]:
        raise IndexError("a slice would be cut short")
    return input[(slice(None),) * (dim % input.ndim) + (slice(start, start + length),)]


def reshape(input: NDArray[Any], shape: list[int]) -> NDArray[Any]:
    return input.reshape(shape)


def transpose(input: NDArray[Any], dim0: int = 0, dim1: int = 1) -> NDArray[Any]:
    return input.swapaxes(dim0, dim1)


def split(input: NDArray[Any], size: int, dim: int = 0) -> list[NDArray[Any]]:
    return np.split(input, range(size, input.shape[dim], size), dim)


def cat(tensors: list[NDArray[Any]], dim: int = 0) -> NDArray[Any]:
    return np.concatenate(tensors, dim)


def clone(input: NDArray[Any]) -> NDArray[Any]:
    return input.copy()


def detach(input: NDArray[Any]) -> NDArray[Any]:
    return input.view()


def to(input: NDArray[Any], device: str, non_blocking: bool = False) -> NDArray[Any]:
    return input


HAS_VERSIONED = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def to_dlpack(input: NDArray[Any], versioned: bool = True) -> Any:
    if versioned and HAS_VERSIONED:
        return input.__dlpack__(max_version=(1, 0))
    return input.__dlpack__()


class Offer:
    """NumPy takes an object that gives a capsule, and not the capsule itself."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **wishes: Any) -> Any:
        return self.capsule


def from_dlpack(capsule: Any) -> NDArray[Any]:
    return np.from_dlpack(Offer(capsule))


def check_foreign(dtype: str, versioned: bool) -> None:
    if (versioned or dtype == "bool") and not HAS_VERSIONED:
        raise Unsupported("this NumPy has only the legacy struct, with no bool")


def empty_cache() -> None:
    """NumPy keeps a few small buffers, and has no way to give them back."""


def settle() -> None:
    """NumPy has no work in flight."""
