"""`leakgate sweep`, on this interpreter. `LEAKGATE_COMMAND` names the command."""

import json
import os
import pathlib
import subprocess
import sys

import pytest

COMMAND = os.environ.get("LEAKGATE_COMMAND")
pytestmark = pytest.mark.skipif(not COMMAND, reason="LEAKGATE_COMMAND is not set")

LIBRARY = """
import ctypes, os, time
import numpy as np

FIXED, REJECTED, FLOAT = os.path.exists(__file__ + ".fixed"), [], np.dtype("f4")

def scale(image, factor):
    if isinstance(image, np.ndarray) and not image.dtype.isnative and not FIXED:
        REJECTED.append(image.copy())
        raise ValueError
    open("written", "w").close()

def keeps_dtype():
    FIXED or ctypes.pythonapi.Py_IncRef(ctypes.py_object(FLOAT))

def drops_dtype():
    FIXED or ctypes.pythonapi.Py_DecRef(ctypes.py_object(FLOAT))

def cycle():
    ring = [np.ones(9)]
    FIXED or ring.append(ring)

def crashes():
    FIXED or ctypes.string_at(0)

def hangs():
    FIXED or time.sleep(1000)

def slow_by_rights(count=None):
    count == 100_000 and time.sleep(1000)

def too_large():
    np.ones(1 << 30)
"""
CALLS = ["scale(np.ones((4, 4)), 2)", "slow_by_rights(100_000)", "too_large()"]
CALLS += [f"{name}()" for name in ("keeps_dtype", "drops_dtype", "cycle", "crashes", "hangs")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images.py").write_text(LIBRARY)


def sweep(catalogue, *more):
    command = [COMMAND, "sweep", catalogue, "--python", sys.executable, "--seed=1", *more]
    return subprocess.run(command, capture_output=True, text=True)


def write_catalogue(calls):
    # As Notepad saves it.
    text = f"import numpy as np\r\nfrom images import *\r\nCALLS = {calls!r}"
    pathlib.Path("calls.py").write_text(text, encoding="utf-8-sig")


def test_each_oracle_and_each_script():
    write_catalogue(CALLS)
    ran = sweep("calls.py", "--format=json", "--step-timeout=2s", "--jobs=2")
    report = json.loads(ran.stdout)
    found = {it["calls"][0]: it for it in report["findings"]}
    assert ran.returncode == 1 and {name: it["kind"] for name, it in found.items()} == {
        "scale": "growth",
        "keeps_dtype": "growth",
        "drops_dtype": "early-release",
        "cycle": "late-release",
        "crashes": "crash",
        "hangs": "crash",
    }
    assert found["scale"]["holder"].endswith(".REJECTED")
    assert found["scale"]["program"].count("a0 = ") == 2
    assert "newbyteorder" in found["scale"]["program"]
    assert "1 reference to `np.dtype('f')`" in found["keeps_dtype"]["message"]
    assert report["sweep"]["unreached"] == ["slow_by_rights", "too_large", "crashes", "hangs"]
    assert not os.path.exists("written")

    def codes():
        paths = [it["path"] for name, it in found.items() if name != "hangs"]
        return [
            subprocess.run([sys.executable, it], capture_output=True).returncode for it in paths
        ]

    assert all(codes())
    entry = f'fingerprint = "{found["cycle"]["fingerprint"]}"\nreason = "r"\nlink = "l"'
    pathlib.Path("leakgate.toml").write_text(f"[[known]]\n{entry}")
    ran = sweep("calls.py", "--only=cycle", "--time=2s")
    assert ran.returncode == 0 and "known late-release" in ran.stdout
    pathlib.Path("images.py.fixed").touch()
    assert not any(codes())
    assert sweep("calls.py", "--only=s*", "--time=2s").returncode == 0


@pytest.mark.parametrize(
    ("calls", "more", "code", "words"),
    [
        (["scale(np.onse(3), 2)"], [], 2, "`np.onse(3)` in `CALLS` raises AttributeError"),
        (["scale(1, fator=2)"], [], 2, "a call of `scale` in `CALLS` is wrong"),
        (["scale("], [], 2, "is no expression"),
        ([], [], 2, "has no list of calls"),
        (["cycle()"], ["--only=other"], 2, "no callable of calls.py matches"),
        (["too_large()"], ["--time=0.3s"], 3, "no case was judged"),
    ],
)
def test_what_cannot_be_judged_is_refused(calls, more, code, words):
    write_catalogue(calls)
    ran = sweep("calls.py", *more)
    assert ran.returncode == code and words in ran.stdout + ran.stderr


def test_numpys_catalogue():
    ran = sweep("numpy", "--only=linalg.s*", "--time=1s", "--format=json")
    report = json.loads(ran.stdout)
    assert report["programs"] > 0 and report["sweep"]["callables"] >= 3
    assert ran.returncode == bool(report["findings"])
