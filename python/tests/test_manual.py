"""The manual's Python is in `examples/python`, and its commands print what it shows."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "python"
MANUAL = "".join(page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture
def run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    def run(command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        environment = {**os.environ, "PATH": path}
        return subprocess.run(shlex.split(command), cwd=tmp_path, env=environment, **options)

    return run


def test_the_python_that_is_shown_is_the_examples():
    assert set(blocks("python")) == {file.read_text() for file in EXAMPLES.glob("*.py")}


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.split("\n")[0])
def test_a_command_prints_what_is_shown_but_for_amounts(run, block):
    command, *shown = block.removeprefix("$ ").splitlines()
    if "train.py" in command and not importlib.util.find_spec("torch"):
        pytest.skip("it needs PyTorch; `ci/torch training` runs it")
    ran = run(command)
    printed = iter(ran.stdout.splitlines())
    for line in filter(lambda line: line.strip() != "...", shown):
        words = re.split(r"(?<![:\w])\d[\d,.]*(?: [KM]iB| blocks?)?(?! [|tlnj])", line)
        pattern = r"[\d,.]+(?: [KM]iB| blocks?)?".join(map(re.escape, words))
        assert any(re.fullmatch(pattern, it) for it in printed), f"{line}\n{ran.stdout}"
    assert ran.returncode == (shown[-1] != "passed")


@pytest.mark.parametrize(
    "command",
    ["pytest test_parse.py", "leakgate sweep calls.py", "python -m leakgate run --help"],
)
def test_a_command_passes(run, command):
    ran = run(command)
    assert ran.returncode == 0, ran.stdout


def test_the_command_takes_the_options_that_the_shell_lines_give_it(run):
    """These need a GPU, PyTorch or a project of your own, so `ci/nightly` runs their like."""
    commands = re.findall(r"(?:^|-- )(leakgate .*?)(?= -- | +#|$)", "".join(blocks("sh")), re.M)
    assert commands
    for command in commands:
        assert run(f"{command} --help").returncode == 0, command
    assert run("leakgate watch --no-such-option --help").returncode == 2


def test_the_entry_that_is_shown_makes_its_leak_known(run, tmp_path):
    program = ROOT / "regressions" / "pytorch-9297-unconsumed-capsule.leak"
    command = shlex.join(["leakgate", "run", str(program), "--plant=unconsumed-capsule"])
    command += " --passes 64"
    assert run(command).returncode == 1
    (tmp_path / "leakgate.toml").write_text(*blocks("toml"))
    ran = run(command)
    assert ran.returncode == 0, ran.stdout


def test_the_loop_passes_with_the_fix_that_the_manual_gives(run, tmp_path):
    test = tmp_path / "test_step.py"
    fixed = test.read_text().replace("= []", "= collections.deque(maxlen=100)")
    test.write_text(f"import collections\n{fixed}")
    assert run("pytest test_step.py").returncode == 0


def test_a_watched_program_gets_the_environment_that_the_command_got(run):
    ran = run("env -u LANG -u LC_ALL -u LC_CTYPE leakgate watch -- env")
    assert "PATH=" in ran.stdout and "LC_CTYPE" not in ran.stdout
