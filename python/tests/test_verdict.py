"""Leaks that totals hide, and steady loops that look like leaks."""

import collections
import ctypes
import functools
import io
import mmap
import multiprocessing
import os
import random
import sqlite3
import sys
import weakref

import numpy as np
import pytest
from helpers import blamed_line, the_finding

import leakgate

LIBC = ctypes.CDLL(None)
LIBC.malloc.restype, LIBC.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
MIB = 1 << 20


def test_24_bytes_beside_megabytes_of_noise_in_16_passes():
    def make(frees):
        sizes, state = random.Random(0), {}

        def step():
            state["batch"] = [np.ones(sizes.randint(1, 99_999)) for _ in range(sizes.randint(1, 9))]
            block = LIBC.malloc(24)
            LIBC.free(block if frees else None)

        return step

    leakgate.assert_steady(make(frees=True), passes=16)
    finding = the_finding(leakgate.check(make(frees=False), passes=16), "growth")
    assert (finding.bytes_per_pass, blamed_line(finding)) == (24, "block = LIBC.malloc(24)")


def test_a_float_is_blamed_on_the_line_that_keeps_it():
    def make(most):
        losses = []

        def step():
            scratch = [float(number) * 1.5 for number in range(10)]
            del scratch
            losses.append(random.random())
            del losses[most:]

        return step

    leakgate.assert_steady(make(1), passes=16)
    finding = the_finding(leakgate.check(make(99), passes=16), "growth")
    assert (finding.holder, blamed_line(finding)) == ("losses", "losses.append(random.random())")


def test_a_leak_from_ever_new_code():
    def make(most):
        kept = []

        def step(number):
            kept.append(eval(compile("bytearray(9)", f"<cell {number}>", "eval")))
            del kept[most:]

        return step

    leakgate.assert_steady(make(1), passes=64)
    assert the_finding(leakgate.check(make(99), passes=64), "growth").holder == "kept"


def test_an_awaitable_that_is_no_coroutine_is_awaited():
    def make(most):
        kept = []

        async def batches():
            while True:
                kept.append(bytearray(10_000))
                del kept[most:]
                yield

        stream = batches()
        return lambda: anext(stream)

    leakgate.assert_steady(make(1), passes=16)
    finding = the_finding(leakgate.check(make(99), passes=16), "growth")
    assert blamed_line(finding) == "kept.append(bytearray(10_000))"


@pytest.mark.parametrize("is_filled_before", [False, True])
def test_a_ring_buffer_that_is_full_is_steady_in_a_short_run(is_filled_before):
    ring = []

    def step():
        ring.append(np.ones(100))
        del ring[:-1000]

    for _ in range(1000 if is_filled_before else 0):
        step()
    leakgate.assert_steady(step, passes=16, warmup=0 if is_filled_before else 1000)
    ring.clear()
    assert the_finding(leakgate.check(step, passes=16), "growth").holder == "ring"


def test_a_cache_is_named_with_its_bound_and_hides_no_leak():
    recent, kept = collections.deque(maxlen=500), []
    cached = functools.lru_cache(maxsize=700)(lambda number: np.ones(16))

    def step(number, keeps=False):
        recent.append(np.ones(1000))
        cached(number + 1000 * keeps)
        kept.extend([bytearray(9)] * keeps)

    text = str(leakgate.assert_steady(lambda number: step(number), passes=100))
    assert "`deque` with `maxlen=500`" in text and "`lru_cache` with `maxsize=700`" in text
    report = leakgate.check(lambda number: step(number, keeps=True), passes=100)
    assert blamed_line(the_finding(report, "growth")).startswith("kept.extend(")


def test_a_cache_of_20_000_entries_gets_the_time_to_fill():
    cache = collections.OrderedDict()

    def step(number):
        cache[number] = bytearray(10)
        if len(cache) > 20_000:
            cache.popitem(last=False)

    report = leakgate.check(step)
    # A busy machine may not get past the bound in the time.
    assert report.passes > 16_384 and (report.is_clean or report.passes < 21_000), report


def test_a_steady_verdict_warns_of_what_was_kept():
    def keeping(count):
        kept = []

        def step():
            if len(kept) < count:
                kept.append(np.ones(MIB))

        return step

    assert leakgate.assert_steady(keeping(3), passes=64).warnings == ()
    with pytest.warns(leakgate.LeakWarning, match=r"settled 80 MiB above .* in `step`"):
        assert str(leakgate.assert_steady(keeping(11), passes=64)).startswith("steady, but live")


def test_pages_of_a_mapping_that_a_library_manages():
    def make(stride):
        arena = mmap.mmap(-1, 64 * MIB, flags=mmap.MAP_PRIVATE)

        def step(number):
            arena[number * stride : number * stride + MIB // 4] = bytes(MIB // 4)

        return step

    leakgate.assert_steady(make(0), passes=256)
    finding = the_finding(leakgate.check(make(MIB // 4), passes=256), "growth")
    assert (finding.resource, finding.cause) == ("resident", "untracked")
    assert finding.bytes_per_pass == pytest.approx(MIB // 4, rel=0.1)


def test_a_cache_that_is_filling_does_not_hide_untracked_growth():
    def make(stride, entries=1000):
        arena = mmap.mmap(-1, 64 * MIB, flags=mmap.MAP_PRIVATE)
        label = functools.lru_cache(maxsize=entries)(str)

        def step(number):
            arena[number * stride : number * stride + MIB // 4] = bytes(MIB // 4)
            label(number)

        return step

    leakgate.assert_steady(make(0), passes=256)
    assert "cache is still filling" in leakgate.check(make(MIB // 4), passes=256).undecided
    finding = the_finding(leakgate.check(make(MIB // 4, entries=20), passes=256), "growth")
    assert (finding.resource, finding.cause) == ("resident", "untracked")


def test_a_replay_buffer_that_is_being_filled_is_steady():
    buffer = np.zeros((4096, MIB // 32))

    def step(number):
        buffer[number] = 1

    leakgate.assert_steady(step, passes=200)


def test_a_forked_worker_that_copies_what_it_inherited():
    def check_worker(rows, passes=256):
        def serve(pipe):
            while (start := pipe.recv()) is not None:
                pipe.send(sum(len(row) for row in rows[start : start + 1000]))

        ours, theirs = multiprocessing.Pipe()
        worker = multiprocessing.get_context("fork").Process(target=serve, args=(theirs,))

        def step(number):
            if number == 0:
                worker.start()
            ours.send(1000 * number)
            ours.recv()

        try:
            return leakgate.check(step, passes=passes)
        finally:
            ours.send(None)
            worker.join()

    assert check_worker(np.ones((256_000, 400), np.uint8)).is_clean
    rows = [os.urandom(400) for _ in range(256_000)]
    # The shorter run ends before 64 MiB have been copied.
    for passes in (256, 64):
        finding = the_finding(check_worker(rows, passes), "growth")
        assert (finding.resource, finding.cause) == ("resident", "copy-on-write")


def test_a_body_that_exits_gives_no_pass():
    with pytest.raises(RuntimeError, match="exits in pass 0"):
        leakgate.check(lambda: sys.exit(0))


@pytest.mark.parametrize("make", [bytearray, io.BytesIO])
def test_one_buffer_that_grows_in_16_passes(make):
    buffer, chunk = make(), bytes(MIB)
    add = getattr(buffer, "write", None) or buffer.extend
    leakgate.assert_steady(lambda: make(chunk), passes=16)
    assert the_finding(leakgate.check(lambda: add(chunk), passes=16), "growth").holder


def test_dead_weak_references_get_the_passes_to_be_purged():
    database, kept = sqlite3.connect(":memory:"), []
    report = leakgate.assert_steady(lambda: database.execute("select 1").fetchall(), passes=16)
    assert "dead weak references" in str(report) or sys.version_info >= (3, 14)
    report = leakgate.check(lambda: kept.append(weakref.ref(set())), passes=2048)
    assert the_finding(report, "growth").holder == "kept"


def test_rows_that_older_native_memory_points_to_are_not_lost():
    database = sqlite3.connect(":memory:", isolation_level=None)
    cursor = database.execute("create table rows (body)")

    def insert():
        cursor.execute("insert into rows values (zeroblob(4000))")

    for _ in range(1100):
        insert()
    assert the_finding(leakgate.check(insert, passes=128), "growth").cause != "lost"


def test_blocks_of_no_bytes():
    leakgate.assert_steady(lambda: LIBC.free(LIBC.malloc(0)), passes=16)
    finding = the_finding(leakgate.check(lambda: LIBC.malloc(0), passes=16), "growth")
    assert (finding.count_per_pass, "LIBC.malloc(0)" in blamed_line(finding)) == (1, True)


@pytest.mark.parametrize("length", [2112, 5000])
def test_a_list_that_was_long_before_the_check(length):
    kept = []
    for _ in range(length):
        kept.append(None)
    leakgate.assert_steady(lambda: kept.append(None) or kept.pop(), passes=256)
    report = leakgate.check(lambda: kept.append(None), passes=16_384)
    assert the_finding(report, "growth").holder == "kept"
