"""Prints what a watch costs after 3 minutes and after 30: `python long.py LEAKGATE`.

The watched program allocates from many stacks, starts a child each second, and leaks slowly.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = """
import json, random, re, subprocess, time
KEPT = []
while True:
    for number in range(50):
        text = json.dumps([{"id": i, "name": "x" * random.randrange(99)} for i in range(40)])
        re.findall(f"x{{{random.randrange(300)}}}", text)
        KEPT.append(bytes(200))
        time.sleep(0.02)
    subprocess.run(["sh", "-c", "true"])
"""


def kibibytes(process: int, key: str) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key))


def tracker_kibibytes(process: int) -> int:
    """The resident part of its arena, which is its only mapping of 2 GiB."""
    lines = [line.split() for line in Path(f"/proc/{process}/smaps").read_text().splitlines()]
    sizes, resident = ([int(it[1]) for it in lines if it[0] == key] for key in ("Size:", "Rss:"))
    return sum(rss for size, rss in zip(sizes, resident, strict=True) if size >= 2 << 20)


with subprocess.Popen([sys.argv[1], "watch", "--", sys.executable, "-c", PROGRAM]) as watch:
    for minutes in (3, 27):
        time.sleep(60 * minutes)
        children = Path(f"/proc/{watch.pid}/task/{watch.pid}/children").read_text()
        keeper, program = map(int, children.split())
        print(
            f"{minutes} more minutes: supervisor {kibibytes(watch.pid, 'RssAnon')} KiB, "
            f"journals {os.stat(f'/proc/{keeper}/fd/4').st_blocks // 2} KiB, "
            f"tracker {tracker_kibibytes(program)} KiB",
            flush=True,
        )
    watch.terminate()
