"""The operations of the `.leak` language, on PyTorch.

A script for a finding copies the definitions that it uses, so each must stand on its own.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.cuda.comm
import torch.utils.checkpoint
import torch.utils.data
import torch.utils.dlpack
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef


class Unsupported(Exception):
    """The library documents that it has no such step."""


def title() -> str:
    return f"torch {torch.__version__}"


def gpus() -> int:
    return int(torch.cuda.device_count()) if torch.cuda.is_available() else 0


def prepare() -> None:
    """A checkpoint imports this, which would take seconds in each worker."""
    with contextlib.suppress(ImportError):
        __import__("torch._dynamo")


def is_unsupported(error: BaseException) -> bool:
    words = ("not implemented for", "not supported by dlpack", "Unsupported code 6")
    return isinstance(error, Unsupported) or any(part in str(error) for part in words)


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(part in str(error) for part in words)


def restart() -> None:
    empty_cache()
    torch.default_generator.manual_seed(0)


def watch(tensor: Tensor) -> tuple[int, Callable[[], bool]]:
    """What tells its storage from others, and a function that says whether that is gone."""
    storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
    reference = StorageWeakRef(storage)
    return reference.cdata, reference.expired


def values(tensor: Tensor) -> Any:
    return tensor.tolist()


def given(numbers: list[float], like: Tensor) -> Tensor:
    with torch.no_grad():
        return like.copy_(torch.tensor(numbers, dtype=torch.float64).reshape(like.shape))


def no_grad() -> Any:
    return torch.no_grad()


def save_on_cpu() -> Any:
    return torch.autograd.graph.save_on_cpu()


@contextlib.contextmanager
def on(stream: torch.cuda.Stream) -> Iterator[None]:
    device = torch.cuda.current_device()
    with torch.cuda.stream(stream), torch.cuda.device(device):
        yield


def options(device: str, dtype: str, requires_grad: bool) -> dict[str, Any]:
    place = {"pin_memory": True} if device == "pinned" else {"device": device}
    return {"dtype": getattr(torch, dtype), "requires_grad": requires_grad, **place}


def zeros(
    shape: list[int], device: str = "cpu", dtype: str = "float32", requires_grad: bool = False
) -> Tensor:
    return torch.zeros(shape, **options(device, dtype, requires_grad))


def ones(
    shape: list[int], device: str = "cpu", dtype: str = "float32", requires_grad: bool = False
) -> Tensor:
    return torch.ones(shape, **options(device, dtype, requires_grad))


def randn(
    shape: list[int], device: str = "cpu", dtype: str = "float32", requires_grad: bool = False
) -> Tensor:
    return torch.randn(shape, **options(device, dtype, requires_grad))


def add(input: Any, other: Any) -> Any:
    return input + other


def sub(input: Any, other: Any) -> Any:
    return input - other


def mul(input: Any, other: Any) -> Any:
    return input * other


def div(input: Any, other: Any) -> Any:
    return input / other


def matmul(input: Tensor, other: Tensor) -> Tensor:
    return input @ other


def exp(input: Tensor) -> Tensor:
    return input.exp()


def tanh(input: Tensor) -> Tensor:
    return input.tanh()


def relu(input: Tensor) -> Tensor:
    return input.relu()


def sum_all(input: Tensor) -> Tensor:
    return input.sum()


def mean(input: Tensor) -> Tensor:
    return input.mean()


def add_(input: Tensor, other: Any) -> Tensor:
    return input.add_(other)


def mul_(input: Tensor, other: Any) -> Tensor:
    return input.mul_(other)


def exp_(input: Tensor) -> Tensor:
    return input.exp_()


def relu_(input: Tensor) -> Tensor:
    return input.relu_()


def viewed(view: Tensor) -> Tensor:
    """Under `no_grad` a view is a constant, where PyTorch's would still follow its base."""
    return view if torch.is_grad_enabled() else view.detach()


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    return viewed(input.narrow(dim, start, length))


def reshape(input: Tensor, shape: list[int]) -> Tensor:
    return viewed(input.reshape(shape))


def transpose(input: Tensor, dim0: int = 0, dim1: int = 1) -> Tensor:
    return viewed(input.transpose(dim0, dim1))


def split(input: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    return [viewed(piece) for piece in input.split(size, dim)]


def cat(tensors: list[Tensor], dim: int = 0) -> Tensor:
    return torch.cat(tensors, dim)


def clone(input: Tensor) -> Tensor:
    return input.clone()


def detach(input: Tensor) -> Tensor:
    return input.detach()


def to(input: Tensor, device: str, non_blocking: bool = False) -> Tensor:
    if device == "pinned":
        return input.cpu().pin_memory()
    if device == "cpu" and torch.cuda.is_initialized() and input.is_pinned():
        return input.clone()
    # With `non_blocking`, a copy to the CPU would be pinned, and not ready.
    return input.to(device, non_blocking=non_blocking and device != "cpu")


def backward(input: Tensor, retain_graph: bool | None = None, create_graph: bool = False) -> None:
    input.backward(retain_graph=retain_graph, create_graph=create_graph)


def grad(input: Tensor) -> Tensor | None:
    return input.grad if input.is_leaf else None


def zero_grad(input: Tensor) -> None:
    input.grad = None


def register_hook(input: Tensor, factor: Any) -> Any:
    constant = factor.detach() if isinstance(factor, Tensor) else factor
    return input.register_hook(lambda gradient: gradient * constant)


def remove_hook(hook: Any) -> None:
    hook.remove()


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, saves_view: bool) -> Tensor:
        output = input.exp()
        ctx.save_for_backward(output.view_as(output) if saves_view else output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.saved_tensors[0], None


def custom_exp(input: Tensor) -> Any:
    return Exp.apply(input, False)


def custom_view(input: Tensor) -> Any:
    return Exp.apply(input, True)


class Mul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, other: Tensor) -> Tensor:
        ctx.save_for_backward(input, other)
        return input * other

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        input, other = ctx.saved_tensors
        return gradient * other, gradient * input


def custom_mul(input: Tensor, other: Tensor) -> Any:
    return Mul.apply(input, other)


def checkpoint(inputs: list[Tensor], stages: list[Callable[..., Tensor]]) -> list[Tensor]:
    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        latest, turn, outputs = inputs[0], 0, []
        for stage in stages:
            if stage.__code__.co_argcount == 2:
                turn += 1
                latest = stage(latest, inputs[turn % len(inputs)])
            else:
                latest = stage(latest)
            outputs.append(latest)
        return tuple(outputs)

    return list(torch.utils.checkpoint.checkpoint(run, *inputs, use_reentrant=False))


HAS_VERSIONED = "max_version" in inspect.signature(Tensor.__dlpack__).parameters


def to_dlpack(input: Tensor, versioned: bool = True) -> Any:
    if versioned and HAS_VERSIONED:
        with torch.cuda.device_of(input):
            return input.detach().__dlpack__(max_version=(1, 0))
    return torch.utils.dlpack.to_dlpack(input.detach())


def from_dlpack(capsule: Any) -> Tensor:
    return torch.utils.dlpack.from_dlpack(capsule)


def check_foreign(dtype: str, versioned: bool) -> None:
    if versioned and not HAS_VERSIONED:
        raise Unsupported("this PyTorch has only the legacy struct")


def stream(device: str = "cuda:0") -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def record_stream(input: Tensor, stream: torch.cuda.Stream) -> None:
    if not input.is_cuda:
        raise Unsupported("PyTorch records streams on CUDA tensors only")
    input.record_stream(stream)


def fork(stream: torch.cuda.Stream) -> None:
    stream.wait_stream(torch.cuda.current_stream(stream.device))


def join(stream: torch.cuda.Stream) -> None:
    torch.cuda.current_stream(stream.device).wait_stream(stream)


def synchronize(stream: torch.cuda.Stream | None = None) -> None:
    if stream is not None:
        stream.synchronize()
    elif torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            torch.cuda.synchronize(device)


def empty_cache() -> None:
    if torch.cuda.is_initialized():
        synchronize()
        torch.cuda.empty_cache()


def settle() -> None:
    synchronize()


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, (list, dict)):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def numbers_of(devices: list[str]) -> list[int]:
    if not all(device.startswith("cuda") for device in devices):
        raise Unsupported("PyTorch spreads tensors over GPUs only")
    return [torch.device(device).index for device in devices]


def scatter(value: Any, devices: list[str]) -> list[Any]:
    tensors = tensors_in(value)
    if not tensors or any(len(tensor.chunk(len(devices))) < len(devices) for tensor in tensors):
        raise Unsupported("PyTorch leaves out the devices that get no rows")
    return list(torch.nn.parallel.scatter(value, numbers_of(devices)))


def gather(parts: list[Any], device: str) -> Any:
    tensors = tensors_in(parts)
    if not all(tensor.is_cuda for tensor in tensors) or device == "pinned":
        raise Unsupported("PyTorch gathers from GPUs only")
    try:
        return torch.nn.parallel.gather(parts, device)
    except TypeError as error:
        raise Unsupported("PyTorch gathers tensors, and no numbers") from error


def broadcast(input: Tensor, devices: list[str]) -> list[Tensor]:
    if input.requires_grad:
        raise Unsupported("PyTorch's broadcast records no graph")
    return list(torch.cuda.comm.broadcast(input, numbers_of(devices)))


class Batches(torch.utils.data.Dataset):
    def __init__(self, shape: list[int], count: int) -> None:
        self.shape, self.count = shape, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Tensor:
        return torch.ones(self.shape)


def loader(
    shape: list[int],
    batches: int = 8,
    workers: int = 0,
    prefetch: int = 2,
    pin_memory: bool = False,
    persistent: bool = False,
    device: str = "cpu",
) -> Any:
    pins = pin_memory or device == "pinned"
    if device.startswith("cuda") or (pins and not torch.cuda.is_available()):
        raise Unsupported("a DataLoader gives batches on the host, and pins them only with a GPU")
    parallel: dict[str, Any] = {
        "num_workers": workers,
        "prefetch_factor": max(prefetch, 1),
        "persistent_workers": persistent,
        "multiprocessing_context": "fork",
    }
    return torch.utils.data.DataLoader(
        Batches(shape, batches), batch_size=None, pin_memory=pins, **(parallel if workers else {})
    )


class Epoch:
    """Persistent workers have one iterator, which each new epoch takes from the one before."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self.number = batches.epochs = getattr(batches, "epochs", 0) + 1


def iterate(loader: Any) -> Epoch:
    return Epoch(iter(loader))


def next_batch(iterator: Epoch) -> Any:
    if iterator.number != iterator.batches.epochs:
        raise Unsupported("persistent workers serve one epoch at a time")
    return next(iterator.batches, None)
