"""`leakgate --subject numpy`, on this interpreter. `LEAKGATE_COMMAND` names the command."""

import json
import os
import pathlib
import subprocess
import sys

import pytest
from helpers import assert_as_released

COMMAND = os.environ.get("LEAKGATE_COMMAND")
SUBJECT = pathlib.Path(__file__).parents[2] / "subjects" / "numpy"
PROGRAM = "x = ones([64])\nloop {\n    y = exp(x)\n    z = tanh(y)\n}\n"

# Each is put in the place of `numpy.tanh`, as the interpreter starts.
FAULTS = {
    "growth": "lambda x: kept.append(bytearray(1000)) or tanh(x)",
    "late-release": "lambda x: kept.__setitem__(slice(None), [x]) or tanh(x)",
    "wrong-value": "lambda x: tanh(x) * 1.01",
    "error": "lambda x: 1 / 0",
    "crash": "lambda x: ctypes.string_at(0)",
}

pytestmark = pytest.mark.skipif(not COMMAND, reason="LEAKGATE_COMMAND is not set")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.leak").write_text(PROGRAM)
    return tmp_path


def leakgate(*arguments, subject="numpy", python=sys.executable):
    command = [COMMAND, *arguments, "--subject", subject, "--python", python]
    return subprocess.run(command, capture_output=True, text=True)


def at_start_up(monkeypatch, source):
    os.mkdir("site")
    pathlib.Path("site/sitecustomize.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))


def plant(monkeypatch, kind):
    start = "import ctypes, numpy\nkept, tanh = [], numpy.tanh\nnumpy.tanh = "
    at_start_up(monkeypatch, start + FAULTS[kind])


def test_the_program_is_clean_with_no_fault():
    ran = leakgate("run", "program.leak")
    assert ran.returncode == 0, ran


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_found_on_its_line_and_its_script_fails_only_with_it(monkeypatch, kind):
    plant(monkeypatch, kind)
    ran = leakgate("run", "program.leak", "--format=json", "--out=scripts")
    [finding] = [it for it in json.loads(ran.stdout)["findings"] if it["kind"] == kind]
    assert ran.returncode == 1
    assert_as_released(f"numpy {kind}", finding["fingerprint"])
    if kind == "growth":
        assert finding["origins"][0]["statement"] == 4
    else:
        assert finding["line"] == (5 if kind == "late-release" else 4)
    [script] = pathlib.Path("scripts").glob(f"*{kind}*.py")
    assert "leakgate" not in script.read_text()
    assert subprocess.run([sys.executable, script], capture_output=True).returncode != 0
    monkeypatch.delenv("PYTHONPATH")
    subprocess.run([sys.executable, script], check=True)


def test_the_fuzzer_shrinks_a_crash(monkeypatch):
    arguments = "fuzz", "--seed=1", "--programs=200", "--family=graph", "--format=json"
    assert leakgate(*arguments).returncode == 0
    plant(monkeypatch, "crash")
    [finding] = json.loads(leakgate(*arguments).stdout)["findings"]
    assert (finding["kind"], finding["statements"]) == ("crash", 1)
    assert "tanh(" in pathlib.Path(finding["path"]).read_text()


def test_the_gate_on_what_numpy_is_known_for(monkeypatch, folder):
    monkeypatch.chdir(SUBJECT)
    ran = leakgate("gate", "--format=json", "--out", folder)
    assert ran.returncode == 0, ran
    assert [(it["kind"], it["known"]) for it in json.loads(ran.stdout)["findings"]] == [
        ("stack-depth", True)
    ]


def test_a_missing_interpreter_is_exit_3():
    ran = leakgate("run", "program.leak", python="no-such-python")
    assert ran.returncode == 3 and "cannot run `no-such-python`" in ran.stderr
    ran = leakgate("run", "program.leak", python=".")
    assert ran.returncode == 3 and "it is a folder" in ran.stderr


@pytest.mark.parametrize("arguments", ["run program.leak", "gate .", "fuzz", "shrink program.leak"])
def test_a_missing_library_is_exit_3(monkeypatch, arguments):
    at_start_up(monkeypatch, "import sys\nsys.modules['torch'] = None")
    ran = leakgate(*arguments.split(), subject="torch")
    assert ran.returncode == 3 and "cannot import torch" in ran.stderr
