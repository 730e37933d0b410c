"""What `assert_no_leak` adds to six calls of a body, with PyTorch loaded."""

import statistics
import time

import torch

import leakgate

weights = torch.ones(8)


def body() -> None:
    weights.exp()


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


own = [
    seconds(lambda: leakgate.assert_no_leak(body)) - seconds(lambda: [body() for _ in range(6)])
    for _ in range(2000)
]
median, mean = 1e3 * statistics.median(own), 1e3 * statistics.mean(own[1:])
print(f"median {median:.2f} ms, mean {mean:.2f} ms; the first call {1e3 * own[0]:.0f} ms")
