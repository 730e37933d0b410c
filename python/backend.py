"""Builds the wheel with maturin, after putting the command into the package.

`LEAKGATE_COMMAND` names a command that is already built, with the fork server's library beside it.
"""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

HERE = Path(__file__).parent
FILES = ("leakgate", "libleakgate_fork_server.so")


def build_command() -> Path:
    """Returns the folder that has `FILES`."""
    if command := os.environ.get("LEAKGATE_COMMAND"):
        return Path(command).parent
    target = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")).absolute()
    packages = ["--package=leakgate", "--package=leakgate-fork-server"]
    cargo = ["cargo", "build", "--locked", "--release", *packages, "--target-dir", str(target)]
    subprocess.run(cargo, cwd=HERE.parent, check=True)
    return target / os.environ.get("CARGO_BUILD_TARGET", "") / "release"


def build_wheel(*arguments: Any, **options: Any) -> str:
    built, folder = build_command(), HERE / "leakgate" / "_bin"
    folder.mkdir(exist_ok=True)
    try:
        for name in FILES:
            shutil.copy(built / name, folder)
        return str(maturin.build_wheel(*arguments, **options))
    finally:
        shutil.rmtree(folder)
