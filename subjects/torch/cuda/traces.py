"""Runs seeded traces on PyTorch's caching allocator, for `src/engine/alloc/pytorch.rs` to replay.

    leakgate exec -- python traces.py FILE [COUNT [FIRST_SEED]]

A trace is a paragraph: `trace SEED CAPACITY STREAMS`, and then `STEP = FIGURES` for each step. A
block goes by the index of the step that allocated it.
"""

import ctypes
import random
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

MIB = 1 << 20
STEPS = 300
# Where the rounding, the pool, the size of a segment or the decision to split changes.
BOUNDARIES = [512, 1024, MIB // 2, *(MIB * n for n in (1, 2, 9, 10, 11, 12, 18, 19, 20, 21, 22))]
NUDGES = [-513, -512, -511, -1, 0, 0, 0, 1, 511, 512, 513]
BYTES = ["allocated_bytes", "reserved_bytes", "active_bytes", "inactive_split_bytes"]


def figures() -> list[int]:
    stats = torch.cuda.memory_stats_as_nested_dict(0)
    pools = ("small_pool", "large_pool")
    levels = [stats[name][pool]["current"] for pool in pools for name in BYTES]
    return [*levels, stats["num_alloc_retries"], stats["num_ooms"]]


@contextmanager
def limited_to(capacity: int) -> Iterator[None]:
    """Takes the rest of the device, so that it is the driver that refuses."""
    driver, ballast = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    surplus = ctypes.c_size_t(torch.cuda.mem_get_info(0)[0] - capacity)
    assert driver.cuMemAlloc_v2(ctypes.byref(ballast), surplus) == 0
    yield
    assert driver.cuMemFree_v2(ballast) == 0


def any_size(rng: random.Random) -> int:
    if rng.random() < 0.7:
        return max(1, rng.choice(BOUNDARIES) + rng.choice(NUDGES))
    return int(2 ** rng.uniform(0, 26))


def allocate(blocks: dict[int, torch.Tensor], index: int, size: int) -> str:
    """Gives the step's verb. A refusal is put to the test by making the same request again."""
    for verb in ("allocate", "refuse_then_allocate"):
        with suppress(torch.OutOfMemoryError):
            blocks[index] = torch.empty(size, dtype=torch.uint8, device=0)
            return verb
    return "refuse_twice"


def run_steps(rng: random.Random, streams: list[torch.cuda.Stream]) -> Iterator[str]:
    # A few sizes that come again make free blocks of equal size, and so ties.
    favourites, loyalty = [any_size(rng) for _ in range(rng.randint(1, 5))], rng.random()
    weights = {"allocate": 10, "free": rng.uniform(6, 11), "record": rng.uniform(0, 8)}
    weights |= {"work": rng.uniform(0, 6), "synchronize": rng.random(), "empty_cache": rng.random()}
    blocks: dict[int, torch.Tensor] = {}
    for index in range(STEPS):
        (verb,) = rng.choices(list(weights), list(weights.values()))
        stream = rng.randrange(len(streams))
        torch.cuda.set_stream(streams[stream])
        if verb == "allocate" or (not blocks and verb in ("free", "record")):
            size = rng.choice(favourites) if rng.random() < loyalty else any_size(rng)
            yield f"{allocate(blocks, index, size)} {size} {stream}"
        elif verb == "free":
            del blocks[block := rng.choice(list(blocks))]
            yield f"free {block}"
        elif verb == "record":
            blocks[block := rng.choice(list(blocks))].record_stream(streams[stream])
            yield f"record {block} {stream}"
        elif verb == "work":
            torch.cuda._sleep(1)
            yield f"work {stream}"
        elif verb == "synchronize":
            streams[stream].synchronize()
            yield f"synchronize {stream}"
        else:
            torch.cuda.empty_cache()
            yield verb


def run_trace(seed: int, seen: Counter[str]) -> str:
    rng = random.Random(seed)
    streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(rng.randrange(4)))]
    capacity = rng.choice([4096, rng.randint(20, 300)]) * MIB
    torch.cuda.empty_cache()
    torch.cuda.reset_accumulated_memory_stats()
    assert not any(figures())
    text = f"trace {seed} {capacity} {len(streams)}\n"
    with limited_to(capacity):
        for step in run_steps(rng, streams):
            now = figures()
            text += f"{step} = {' '.join(map(str, now))}\n"
            seen[step.split()[0]] += 1
            seen["with a free that waits"] += now[2] + now[6] > now[0] + now[4]
    return text


def main(path: str, count: str = "1000", first_seed: str = "0") -> None:
    seen: Counter[str] = Counter()
    with open(path, "w") as file:
        for seed in range(int(first_seed), int(first_seed) + int(count)):
            print(run_trace(seed, seen), file=file)
    print(f"{count} traces of {STEPS} steps:")
    for what, steps in seen.most_common():
        print(f"{steps:8} {what}")


if __name__ == "__main__":
    main(*sys.argv[1:])
