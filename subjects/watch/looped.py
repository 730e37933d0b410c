"""Runs a case of ../cases as a plain script: `python looped.py NAME STEPS`."""

import runpy
import sys
from pathlib import Path

step = runpy.run_path(str(Path(__file__).parents[1] / "cases" / f"{sys.argv[1]}.py"))["step"]
for number in range(int(sys.argv[2])):
    step(number)
