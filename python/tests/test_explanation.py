"""What a report says of a leak, and what it must not say."""

import asyncio
import functools
import importlib
import secrets
import subprocess
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from helpers import blamed_line, the_finding

import leakgate


def test_an_extension_is_named_with_its_function_and_line(tmp_path, monkeypatch):
    source, headers = Path(__file__).with_name("scratch.c"), sysconfig.get_path("include")
    build = ["cc", "-g", "-O1", "-shared", "-fPIC", f"-I{headers}", source]
    subprocess.run([*build, "-o", tmp_path / "scratch.so"], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    # It is loaded in the middle of the check.
    report = leakgate.check(lambda: importlib.import_module("scratch").call(), passes=16)
    assert the_finding(report, "growth").bytes_per_pass == 100
    assert "`make_scratch` at " in str(report) and "scratch.c:6" in str(report)
    leakgate.assert_steady(lambda: importlib.import_module("scratch"), passes=16)


def test_the_line_is_that_of_the_thread_that_allocated():
    served = []

    def serve(most):
        served.append(np.ones(100))
        del served[most:]

    with ThreadPoolExecutor(1) as server:
        leakgate.assert_steady(lambda: server.submit(serve, 0).result(), passes=64)
        report = leakgate.check(lambda: server.submit(serve, 99).result(), passes=64)
    assert blamed_line(the_finding(report, "growth")) == "served.append(np.ones(100))"


def test_a_thread_is_blamed_on_the_line_that_starts_it():
    stop = threading.Event()

    def step():
        thread = threading.Thread(target=stop.wait, daemon=True)
        thread.start()

    finding = the_finding(leakgate.check(step, passes=16), "growth")
    stop.set()
    assert (finding.resource, blamed_line(finding)) == ("threads", "thread.start()")


def test_each_holder_gets_its_share_and_the_largest_comes_first():
    small, large = [], []

    def step():
        small.append(np.ones(10_000))
        large.append(np.ones(30_000))

    report = leakgate.check(step, passes=16)
    holders = [line.strip() for line in str(report).splitlines() if "held by:" in line]
    assert holders == [
        "held by: the variable `large` (75% of it)",
        "held by: the variable `small` (25% of it)",
    ]
    assert 320_000 < report.findings[0].bytes_per_pass < 321_000


def test_contents_are_shown_only_with_samples(tmp_path):
    secret, sessions = "s" + secrets.token_hex(8), {}

    def step(number):
        sessions[f"{secret}{number}"] = f"{number}{secret}" * 9

    hidden = leakgate.check(step, passes=16, report=tmp_path)
    assert the_finding(hidden, "growth").chain[-1].startswith("[…]: str of ")
    written = b"".join(file.read_bytes() for file in tmp_path.iterdir()).decode(errors="replace")
    assert secret not in written + str(hidden) + repr(hidden.findings)
    sessions.clear()
    assert secret in str(leakgate.check(step, passes=16, samples=True))


def test_a_key_that_is_a_name_is_shown():
    def register(state):
        state["inflight"] = []

    state = {}
    register(state)
    rows = functools.partial(state.get, "inflight")
    finding = the_finding(leakgate.check(lambda: rows().append(bytearray(99)), passes=16), "growth")
    assert any(hop.startswith("['inflight']: list") for hop in finding.chain), finding.chain


def test_no_code_of_a_users_class_is_run():
    calls, kept = [], []

    class Touchy(type):
        __hash__ = None

        def __getattr__(cls, name):
            calls.append(name)
            raise ImportError(name)

    class Record(metaclass=Touchy):
        def __repr__(self):
            calls.append("repr")

    report = leakgate.check(lambda: kept.append(Record()), passes=16, samples=True)
    assert the_finding(report, "growth").chain[-1].endswith("Record") and not calls


def test_a_path_through_an_object_whose_class_cannot_be_hashed():
    class Unhashable(type):
        __hash__ = None

    class Log(metaclass=Unhashable):
        def __init__(self):
            self.rows = []

    log = Log()
    leakgate.assert_steady(lambda: log.rows.count(bytearray(100)), passes=16)
    report = leakgate.check(lambda: log.rows.append(bytearray(100)), passes=16)
    finding = the_finding(report, "growth")
    assert finding.holder == "log" and any(".rows" in hop for hop in finding.chain)


def test_a_long_path_keeps_both_ends():
    outer = []
    for _ in range(20):
        outer = (outer,)
    holder = {"first": outer}

    def step():
        inner = holder["first"]
        while isinstance(inner, tuple):
            inner = inner[0]
        inner.append(np.ones(7))

    del outer
    text = str(leakgate.check(step, passes=16))
    assert text.index("['first']") < text.index("more steps") < text.index("list of 16")


def test_timers_are_held_by_the_event_loop():
    async def step(cancels):
        timer = asyncio.get_running_loop().call_later(1000, print)
        if cancels:
            timer.cancel()

    leakgate.assert_steady(lambda: step(cancels=True), passes=512)
    finding = the_finding(leakgate.check(lambda: step(cancels=False), passes=16), "growth")
    assert finding.holder == "event loop" and finding.chain[1].startswith("._scheduled")
