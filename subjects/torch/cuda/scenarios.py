"""PyTorch programs for `leakgate exec`. `python scenarios.py NAME` runs one.

Kernels are skipped there, so values are checked only where copies alone produce them.
"""

import sys
import threading
from collections.abc import Callable

import torch
from torch import nn
from torch.cuda.comm import broadcast
from torch.nn.parallel import gather, scatter
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.dlpack import from_dlpack, to_dlpack

STEPS = 100
MIB = 1 << 20
# What the stubs of cuBLAS and NCCL take from the driver for a handle.
HANDLE_BYTES = 1024

SCENARIOS: dict[str, Callable[[], None]] = {}


def scenario(function: Callable[[], None]) -> Callable[[], None]:
    SCENARIOS[function.__name__] = function
    return function


def outside_allocator(device: int) -> int:
    """The bytes that the driver has given out and PyTorch does not count as reserved."""
    free, total = torch.cuda.mem_get_info(device)
    return total - free - torch.cuda.memory_reserved(device)


def train(keep: Callable[[torch.Tensor], object], backward: bool = True) -> None:
    model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Dropout(), nn.Linear(1024, 10)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(STEPS):
        inputs, labels = torch.randn(512, 256).cuda(), torch.randint(10, (512,), device="cuda")
        loss = nn.functional.cross_entropy(model(inputs), labels)
        if backward:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        keep(loss)
        loss.item()
        # One cuBLAS handle for this thread, and one for the thread that runs backward.
        assert outside_allocator(0) == HANDLE_BYTES * (1 + backward), outside_allocator(0)
    assert len(optimizer.state) == 4 * backward


@scenario
def mlp_with_adam() -> None:
    train(lambda loss: None)


@scenario
def detached_loss() -> None:
    losses = []
    train(lambda loss: losses.append(loss.item()), backward=False)


@scenario
def kept_loss() -> None:
    """With no backward to free them, each loss holds its activations."""
    train([].append, backward=False)


@scenario
def reserved_bytes() -> None:
    for device in (0, 1):
        held = []
        for size in (1, MIB, MIB + 1, 10 * MIB, 11 * MIB, 100 * MIB):
            held.append(torch.empty(size, dtype=torch.uint8, device=device))
            assert outside_allocator(device) == 0
        assert torch.cuda.memory_reserved(device) >= sum(map(len, held))
        while held:
            held.pop()
            torch.cuda.empty_cache()
            assert outside_allocator(device) == 0
        assert torch.cuda.memory_reserved(device) == 0
    try:
        torch.empty(torch.cuda.mem_get_info(0)[1] + 1, dtype=torch.uint8, device=0)
    except torch.OutOfMemoryError:
        return
    raise AssertionError("more than the device has was given out")


def copy_on_a_side_stream(records: bool) -> None:
    side, start, end = torch.cuda.Stream(), torch.cuda.Event(True), torch.cuda.Event(True)
    for step in range(STEPS):
        source = torch.full((1000,), float(step)).pin_memory()
        assert source.is_pinned() and not torch.ones(1).is_pinned()
        on_device = source.to(0, non_blocking=True)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            start.record()
            back = on_device.to("cpu", non_blocking=True)
            end.record()
        if records:
            on_device.record_stream(side)
        del on_device
        torch.full((1000,), -1.0).cuda()
        assert not end.query()
        end.synchronize()
        assert start.elapsed_time(end) > 0
        assert torch.equal(back, source) == records


@scenario
def recorded_stream() -> None:
    copy_on_a_side_stream(records=True)


@scenario
def unrecorded_stream() -> None:
    """The allocator gives the block out again while the side stream has yet to read it."""
    copy_on_a_side_stream(records=False)


@scenario
def stream_pools() -> None:
    """The first stream of a device brings 127 more, which is no leak in however short a program."""
    for device in (0, 1):
        with torch.cuda.stream(torch.cuda.Stream(device)):
            for _ in range(40):
                torch.ones(1, device=device)


@scenario
def kept_pinned_batch() -> None:
    kept = []
    for _ in range(STEPS):
        kept.append(torch.ones(64, 256).pin_memory())
        kept[-1].cuda()


@scenario
def pinning_thread() -> None:
    """pytorch/pytorch 83595. The workers are forked after CUDA has started."""
    torch.cuda.init()
    rows = torch.randn(4 * 64, 256)
    options = {"num_workers": 1, "prefetch_factor": 1, "multiprocessing_context": "fork"}
    loader = DataLoader(TensorDataset(rows), batch_size=64, pin_memory=True, **options)
    for _ in range(20):
        for (batch,), expected in zip(loader, rows.split(64), strict=True):
            assert batch.is_pinned()
            assert torch.equal(batch.cuda(non_blocking=True).cpu(), expected)
    assert threading.active_count() <= 2 and torch.cuda.host_memory_stats()["num_host_alloc"] > 0


@scenario
def scatter_and_gather() -> None:
    """pytorch/pytorch 4988."""
    for _ in range(STEPS):
        x = torch.randn(8, 16).cuda().requires_grad_()
        mask = torch.ones(8, 16, device=0)
        parts = scatter({"input": x, "extras": [mask, x]}, [0, 1])
        assert [part["input"].device.index for part in parts] == [0, 1]
        whole = gather(parts, 0)
        assert torch.equal(whole["input"].cpu(), x.cpu())
        whole["input"].sum().backward()
        assert x.grad is not None


@scenario
def empty_broadcast() -> None:
    """pytorch/pytorch 20658, and then a tensor that is not empty."""
    side = torch.cuda.Stream()
    for _ in range(STEPS):
        for length in (0, 1000):
            x = torch.zeros(length, device=0)
            x.record_stream(side)
            copies = broadcast(x, [0, 1])
            assert [(copy.device.index, len(copy)) for copy in copies] == [(0, length), (1, length)]
        torch.cuda.synchronize(1)


@scenario
def data_parallel() -> None:
    model = nn.DataParallel(nn.Linear(16, 4).cuda())
    for _ in range(STEPS):
        loss = model(torch.randn(8, 16)).sum()
        loss.backward()
        loss.item()


@scenario
def capsules() -> None:
    """pytorch/pytorch 9297, and then capsules that are consumed."""
    for _ in range(STEPS):
        to_dlpack(torch.randn(1000, 1000, device=0))
        assert torch.cuda.memory_allocated(0) == 0
        x = torch.randn(100).to(0)
        for imported in (from_dlpack(to_dlpack(x)), from_dlpack(x)):
            assert (imported.data_ptr(), imported.device) == (x.data_ptr(), x.device)
            assert torch.equal(imported.cpu(), x.cpu())
        del x, imported


@scenario
def deep_graph() -> None:
    """pytorch/pytorch 11611."""
    x = torch.ones(1, device=0, requires_grad=True)
    for operation in (lambda y: y * 0.5, lambda y: y + y):
        y = x
        for _ in range(100_000):
            y = operation(y)
        del y


@scenario
def without_cudnn() -> None:
    """A convolution and a transformer layer, on PyTorch's own kernels."""
    torch.backends.cudnn.enabled = False
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.Flatten(2)]
    model = nn.Sequential(*layers, nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 3, 10, 10).cuda()).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()


@scenario
def with_cudnn() -> None:
    try:
        nn.Conv2d(3, 8, 3).cuda()(torch.randn(4, 3, 10, 10).cuda())
    except RuntimeError:
        return
    raise AssertionError("the stub for cuDNN has no convolution")


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
    print("done")
