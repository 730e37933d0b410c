"""Runs programs with a leak and without under `leakgate watch`, and compares with what is due.

python judge.py LEAKGATE [NAME...]

This interpreter runs the Python ones. AXUM_SERVER, POLARS and CUDA_PYTHON name what the cases of
those names need.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PYTHON = sys.executable


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_for(port: int) -> None:
    for _ in range(1200):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


def bursts(requests: int) -> Callable[[int], None]:
    """Three of them, and then a longer idle time."""

    def send(port: int) -> None:
        opener, started = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.time()
        for burst in range(3):
            time.sleep(0.5)
            for number in range(requests):
                text = f"request+{number}+of+burst+{burst}+with+a+few+more+words"
                opener.open(f"http://127.0.0.1:{port}/embed?text={text}", timeout=120).read()
        time.sleep(min(time.time() - started + 1, 12))

    return send


def watch(
    leakgate: str, command: str, load: Callable[[int], None] | None = None, **popen: Any
) -> tuple[int, dict[str, Any], str]:
    """The exit code, the report and the command's own output. `{port}` is a free one."""
    port = free_port()
    words = [leakgate, "watch", "--format=json", *command.format(port=port).split()]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            if load:
                wait_for(port)
                load(port)
        finally:
            if load:
                process.send_signal(signal.SIGTERM)
        output, _, report = process.communicate(timeout=600)[0].rstrip("\n").rpartition("\n")
    return process.returncode, json.loads(report), output


@dataclass(frozen=True)
class Case:
    command: str
    due: dict[str, object]
    """Of one finding. `function` is the user's innermost, and `pids` is their number."""
    load: Callable[[int], None] | None = None
    environment: dict[str, str] = field(default_factory=dict)
    has_twin: bool = True


CASES = {
    "train": Case(f"{PYTHON} train.py", {"holder": "HISTORY", "function": "evaluate"}),
    "server": Case(
        f"{PYTHON} -m uvicorn --log-level warning --port {{port}} server:app",
        {"holder": "server.CACHE", "function": "embed"},
        bursts(60),
    ),
    "trainer": Case(f"{PYTHON} trainer.py", {"holder": "trainer", "function": "compute_loss"}),
    "ranks": Case(
        f"{PYTHON} -m torch.distributed.run --master-addr 127.0.0.1 --master-port {{port}} "
        "--nproc-per-node 2 ranks.py",
        {"holder": "total", "function": "train", "pids": 2},
        environment={"GLOO_SOCKET_IFNAME": "lo"},
    ),
    "workers": Case(
        f"{PYTHON} -m gunicorn --workers 2 --log-level warning -b 127.0.0.1:{{port}} workers:app",
        {"holder": "workers.AUDIT", "function": "render", "pids": 2},
        bursts(400),
    ),
    "axum": Case(
        f"{os.environ.get('AXUM_SERVER')} {{port}}",
        {"holder": "axum_server::SESSIONS", "cause": "held"},
        bursts(1000),
    ),
    "cycles": Case(f"{PYTHON} cycles.py", {"kind": "late-release", "function": "__init__"}),
    "gpu": Case(
        f"--driver sim {os.environ.get('CUDA_PYTHON')} gpu.py",
        {"resource": "device", "holder": "LOSSES"},
    ),
    "pytorch-5902": Case(f"{PYTHON} looped.py pytorch-5902 20000", {"cause": "copy-on-write"}),
    "pytorch-41486": Case(
        f"{PYTHON} looped.py pytorch-41486 8000", {"cause": "fragmentation"}, has_twin=False
    ),
    "polars-21732": Case(
        f"{PYTHON} looped.py polars-21732 5000",
        {"cause": "untracked", "function": "step"},
        environment={"PYTHONPATH": os.environ.get("POLARS", "")},
        has_twin=False,
    ),
}


def facts_of(finding: dict[str, Any]) -> dict[str, Any]:
    frames = [frame for origin in finding["origins"][:1] for frame in origin["frames"]]
    function = next((frame["function"] for frame in frames if frame["code"] == "user"), None)
    return finding | {"function": function, "pids": len(finding.get("pids", ()))}


def is_as_due(leakgate: str, name: str, *, is_fixed: bool) -> bool:
    case = CASES[name]
    environment = os.environ | case.environment | ({"FIXED": "1"} if is_fixed else {})
    code, report, _ = watch(
        leakgate, case.command, case.load, env=environment, cwd=Path(__file__).parent
    )
    found = list(map(facts_of, report["findings"]))
    is_found = any(all(it[key] == due for key, due in case.due.items()) for it in found)
    is_right = code == 0 if is_fixed else code == 1 and is_found
    print(
        f"{name}{', fixed' * is_fixed}: {'as due' if is_right else 'WRONG'}; {report['conclusion']}"
    )
    for it in found:
        print(f"    {it['message']}; {it['cause']}, by {it['holder']}, from {it['function']}")
    print(*(f"    note: {note}\n" for note in report["notes"][:4]), sep="", end="", flush=True)
    return is_right


def main(leakgate: str, *names: str) -> int:
    runs = [
        (name, it) for name in names or CASES for it in (False, True)[: 1 + CASES[name].has_twin]
    ]
    results = [is_as_due(leakgate, name, is_fixed=is_fixed) for name, is_fixed in runs]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
