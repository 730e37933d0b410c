"""Each leak, beside a twin that does not leak."""

import asyncio
import atexit
import ctypes
import functools
import multiprocessing
import os
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from helpers import blamed_line, the_finding

import leakgate

NEW, DELETE = (ctypes.CDLL("libstdc++.so.6")[name] for name in ("_Znwm", "_ZdlPv"))
NEW.restype, DELETE.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
FORK = multiprocessing.get_context("fork")
REGISTRY = {}


class Trainer:
    def __init__(self, keeps):
        self.keeps, self.history = keeps, []

    def step(self):
        del self.history[: None if not self.keeps else 0]
        batch = np.ones(1000)
        self.history.append({"batch": batch})


def test_a_kept_array_is_traced_to_its_line_and_its_holder():
    leakgate.assert_steady(Trainer(keeps=False).step)
    finding = the_finding(leakgate.check(Trainer(keeps=True).step), "growth")
    assert 8000 <= finding.bytes_per_pass < 9000
    assert blamed_line(finding) == "batch = np.ones(1000)"
    assert finding.holder == "self"
    assert finding.chain[1].startswith(".history: list")
    assert finding.chain[-1] == "['batch']: ndarray [1000] of float64"


def test_a_global_is_named_with_its_module():
    def remember(key):
        REGISTRY[key] = object()

    leakgate.assert_steady(lambda number: remember(number % 100))
    finding = the_finding(leakgate.check(remember), "growth")
    REGISTRY.clear()
    assert finding.holder == f"{__name__}.REGISTRY"
    assert blamed_line(finding) == "REGISTRY[key] = object()"


def test_a_small_view_is_followed_to_its_base():
    def keeping(change):
        kept = []

        def step():
            kept.append(change(np.ones(4096)[:1]))
            del kept[:-100]

        return step

    leakgate.assert_steady(keeping(np.copy), max_retained=1 << 20)
    finding = the_finding(leakgate.check(keeping(np.asarray), max_retained=1 << 20), "residue")
    assert finding.resource == "c-heap"


def test_a_block_of_the_c_heap_that_no_object_holds():
    def lose():
        NEW(200)

    leakgate.assert_steady(lambda: DELETE(NEW(200)))
    finding = the_finding(leakgate.check(lose), "growth")
    assert (finding.resource, finding.holder, finding.cause) == ("c-heap", None, "lost")
    assert finding.bytes_per_pass == 200
    assert blamed_line(finding) == "NEW(200)"


def test_an_object_that_native_code_has_lost():
    class Lost:
        pass

    leakgate.assert_steady(Lost)
    report = leakgate.check(lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(Lost())))
    finding = the_finding(report, "growth")
    assert (finding.resource, finding.chain) == ("python-objects", ("Lost",))


def test_descriptors():
    opened = []
    leakgate.assert_steady(lambda: os.close(os.open(os.devnull, os.O_RDONLY)))
    report = leakgate.check(lambda: opened.append(os.open(os.devnull, os.O_RDONLY)), passes=64)
    for descriptor in opened:
        os.close(descriptor)
    finding = {it.resource: it for it in report.findings}["descriptors"]
    assert finding.count_per_pass == 1 and "opened.append(os.open(" in blamed_line(finding)


@pytest.mark.parametrize(
    ("resource", "Worker", "Event"),
    [("threads", threading.Thread, threading.Event), ("processes", FORK.Process, FORK.Event)],
)
def test_workers_that_never_end(resource, Worker, Event):
    stop, workers = Event(), []

    def start(work):
        worker = Worker(target=work, daemon=True)
        worker.start()
        return worker

    leakgate.assert_steady(lambda: start(int).join(), passes=64)
    report = leakgate.check(lambda: workers.append(start(stop.wait)), passes=32)
    stop.set()
    for worker in workers:
        worker.join()
    assert {it.resource: it.count_per_pass for it in report.findings}[resource] == 1


SERVER = """
import sys
kept = []
for line in sys.stdin:
    kept.append(b"x" * (256 << 10))
    del kept[: None if sys.argv[1] == "False" else 0]
    print(flush=True)
"""


def check_child(keeps):
    command, pipe = [sys.executable, "-c", SERVER, str(keeps)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as child:
        return leakgate.check(lambda: child.stdin.write(b"\n") and child.stdout.read(1), passes=256)


def test_memory_that_grows_in_a_child():
    assert check_child(keeps=False).is_clean
    finding = the_finding(check_child(keeps=True), "growth")
    assert (finding.resource, finding.line, finding.holder) == ("child-memory", None, None)
    assert finding.bytes_per_pass == pytest.approx(256 << 10, rel=0.05)


def test_a_snapshot_every_hundred_passes_is_traced_at_its_rate():
    def keeping(most):
        snapshots = []

        def step(number):
            if number % 100 == 0:
                snapshots.append(np.ones(125_000))
                del snapshots[:-most]

        return step

    leakgate.assert_steady(keeping(2), passes=512)
    finding = the_finding(leakgate.check(keeping(1000), passes=512), "growth")
    assert finding.bytes_per_pass == pytest.approx(10_000, rel=0.02)
    assert finding.holder == "snapshots"
    assert blamed_line(finding) == "snapshots.append(np.ones(125_000))"


def test_a_table_that_is_purged_when_full_is_not_blamed_for_a_leak_beside_it():
    def keeping(keeps):
        table, kept = [], []

        def step(number):
            del table[: None if number % 512 == 500 else 0]
            table.append([[], [], []])
            del kept[: None if not keeps else 0]
            kept.append([])

        return step

    leakgate.assert_steady(keeping(False))
    report = leakgate.check(keeping(True))
    assert the_finding(report, "growth").holder == "kept"
    assert "`table`" not in str(report)


def test_a_list_of_things_that_exist_already():
    def keeping(most):
        kept = []

        def step():
            kept.extend([True] * 16)
            del kept[most:]

        return step

    leakgate.assert_steady(keeping(1000))
    finding = the_finding(leakgate.check(keeping(1 << 30)), "growth")
    assert (finding.resource, finding.holder) == ("c-heap", "kept")
    assert finding.bytes_per_pass == pytest.approx(128, rel=0.1)


def test_a_stray_block_is_not_blamed_for_a_list_that_seldom_moves():
    def keeping(keeps):
        kept, recent = [], [None] * 8

        def step(number):
            del kept[: None if not keeps else 0]
            kept.extend([number + 1000] * 64)
            if number % 32 == 0:
                recent[number // 32 % 8] = bytes(600)

        return step

    leakgate.assert_steady(keeping(False))
    findings = leakgate.check(keeping(True)).findings
    assert "c-heap" in [finding.resource for finding in findings]
    assert {blamed_line(it) for it in findings} == {"kept.extend([number + 1000] * 64)"}


def test_a_finding_is_explained_with_no_further_pass():
    kept, batches = [], iter(range(256))
    report = leakgate.check(lambda: kept.append([next(batches)]), passes=256)
    finding = the_finding(report, "growth")
    assert (finding.resource, finding.holder, finding.cause) == ("python-objects", "kept", "held")
    with pytest.raises(RuntimeError, match="an iterator ran out in pass 0"):
        leakgate.check(lambda: next(batches))


def test_a_cache_that_fills_is_no_leak():
    def cached(size):
        return functools.lru_cache(maxsize=size)(lambda number: np.ones(16))

    leakgate.assert_steady(cached(1000))
    assert blamed_line(the_finding(leakgate.check(cached(None)), "growth")).endswith("ones(16))")


def test_an_async_body():
    kept = []

    async def step(keeps):
        del kept[: None if not keeps else 0]
        kept.append(np.ones(100))

    leakgate.assert_steady(functools.partial(step, keeps=False))
    report = leakgate.check(functools.partial(step, keeps=True))
    assert blamed_line(the_finding(report, "growth")) == "kept.append(np.ones(100))"


def test_one_leak_has_one_fingerprint_and_another_has_another():
    kept = []
    bodies = [Trainer(keeps=True).step, Trainer(keeps=True).step, lambda: kept.append([])]
    reports = map(lambda body, passes: leakgate.check(body, passes=passes), bodies, [16, 4096, 16])
    first, again, other = (report.findings[0].fingerprint for report in reports)
    assert first == again != other


def test_an_async_body_inside_a_running_loop_is_told_what_to_do():
    async def outer():
        with pytest.raises(RuntimeError, match="to_thread"):
            leakgate.check(lambda: asyncio.sleep(0))
        return await asyncio.to_thread(leakgate.check, lambda: asyncio.sleep(0), passes=256)

    assert asyncio.run(outer()).is_clean


def test_one_array_that_gets_larger():
    def make(more):
        state = {"seen": np.ones(1)}

        def step():
            state["seen"] = np.concatenate([state["seen"], np.ones(more)])

        return step

    leakgate.assert_steady(make(0))
    finding = the_finding(leakgate.check(make(6)), "growth")
    assert finding.holder == "state" and blamed_line(finding).startswith('state["seen"] = ')


def test_a_decorated_body_is_held_by_its_own_variable():
    kept = []

    @np.errstate(all="ignore")
    def step():
        kept.append(np.ones(10))

    assert the_finding(leakgate.check(step), "growth").holder == "kept"


def test_an_exit_callback_is_a_holder():
    class Client:
        def __init__(self, registers):
            self.buffer = bytearray(10_000)
            if registers:
                atexit.register(self.close)
            else:
                weakref.finalize(self, self.buffer.clear)

        def close(self):
            self.buffer.clear()

    assert leakgate.check(lambda: Client(False), passes=256).is_clean
    finding = the_finding(leakgate.check(lambda: Client(True), passes=256), "growth")
    assert finding.holder == "atexit callbacks"


def test_a_cache_that_fills_late_is_no_holder():
    kept, late = [], []

    def make(fills_at):
        def step(number):
            kept.append([])
            if number == fills_at:
                late.extend([] for _ in range(1000))

        return step

    plain, disturbed = (leakgate.check(make(at), passes=2048).findings[0] for at in (-1, 2000))
    assert len(late) == 1000
    assert (disturbed.holder, disturbed.fingerprint) == ("kept", plain.fingerprint)
