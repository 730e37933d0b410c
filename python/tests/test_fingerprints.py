"""The fingerprints of Python checks. They hash this file's name and the names of its functions."""

import ctypes
import os

import numpy as np
import pytest
from helpers import assert_as_released

import leakgate

REGISTRY = {}
MALLOC = ctypes.CDLL(None).malloc


class Trainer:
    def __init__(self):
        self.history = []

    def step(self):
        self.history.append({"batch": np.ones(1000)})


def remember(key):
    REGISTRY[key] = bytearray(100)


def make_cycle():
    trainer = Trainer()
    trainer.itself, trainer.batch = trainer, np.ones(1000)


def lose_block():
    MALLOC(100_000)


def lose_reference():
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(Trainer()))


@pytest.mark.parametrize(
    "case, body",
    [
        ("attribute", Trainer().step),
        ("global", remember),
        ("cycle", make_cycle),
        ("malloc", lose_block),
        ("reference", lose_reference),
    ],
)
def test_memory(case, body):
    finding = leakgate.check(body, passes=256).findings[0]
    assert_as_released(f"python {case} {finding.kind}", finding.fingerprint)


def test_counters_and_limits():
    opened, kept, watched = [], {}, object()

    def open_file():
        opened.append(os.open(os.devnull, os.O_RDONLY))

    def first(body, **options):
        return leakgate.check(body, passes=64, **options).findings[0].fingerprint

    assert_as_released("python descriptors", first(open_file))
    for descriptor in opened:
        os.close(descriptor)
    queue = {"queue": lambda: kept.get("length", 0)}
    assert_as_released("python counter", first(lambda n: kept.update(length=n), counters=queue))
    keep = first(lambda: kept.setdefault("batch", np.ones(1 << 20)), max_retained=1 << 20)
    assert_as_released("python retained", keep)
    drop = first(lambda: ctypes.pythonapi.Py_DecRef(ctypes.py_object(watched)), watch=[watched])
    assert_as_released("python watch", drop)


def test_dlpack():
    capsules = []

    def hoard(array):
        capsules.append(array.__dlpack__())
        return np.ones(1)

    findings = leakgate.check_dlpack(np, hoard).findings
    assert findings
    for number, finding in enumerate(findings):
        assert_as_released(f"python dlpack {number} {finding.kind}", finding.fingerprint)
