"""Runs each of `scenarios.py` under `leakgate exec`, and compares the report with what is due.

python judge.py LEAKGATE [NAME...]
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outcome:
    findings: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()
    growth_judged: bool = True


DUE = {
    "mlp_with_adam": Outcome(),
    "detached_loss": Outcome(),
    "kept_loss": Outcome(findings=("growth device",)),
    "reserved_bytes": Outcome(growth_judged=False),
    "recorded_stream": Outcome(),
    "unrecorded_stream": Outcome(findings=("race device",)),
    "stream_pools": Outcome(),
    "kept_pinned_batch": Outcome(findings=("growth pinned",)),
    "pinning_thread": Outcome(),
    "scatter_and_gather": Outcome(),
    "empty_broadcast": Outcome(),
    "data_parallel": Outcome(),
    "capsules": Outcome(),
    "deep_graph": Outcome(),
    "without_cudnn": Outcome(),
    "with_cudnn": Outcome(lacking=("cudnnCreate",), growth_judged=False),
}
# These run once more with each of PyTorch's other allocators.
ALLOCATORS = ("expandable_segments:True", "backend:cudaMallocAsync")
WITH_EACH_ALLOCATOR = ("mlp_with_adam", "detached_loss", "kept_loss")


def complaint(leakgate: str, name: str, allocator: str) -> str | None:
    program = [sys.executable, str(Path(__file__).with_name("scenarios.py")), name]
    command = [leakgate, "exec", "--format", "json", "--", *program]
    settings = {"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {}
    ran = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=600, check=False
    )
    lines = ran.stdout.splitlines()
    if "done" not in lines:
        return f"it did not reach its end\n{ran.stderr}{ran.stdout}"
    report = json.loads(lines[-1])
    outcome = Outcome(
        tuple(f"{finding['kind']} {finding['resource']}" for finding in report["findings"]),
        tuple(report["lacking_entry_points"]),
        any(process["growth_judged"] for process in report["processes"]),
    )
    if outcome != DUE[name] or ran.returncode != bool(outcome.findings):
        return f"{outcome} and exit code {ran.returncode}, not {DUE[name]}\n{report['conclusion']}"
    return None


def main(leakgate: str, *names: str) -> int:
    failures = 0
    for name in names or DUE:
        for allocator in ("", *(ALLOCATORS if name in WITH_EACH_ALLOCATOR else ())):
            wrong = complaint(leakgate, name, allocator)
            print(f"{name} {allocator}".strip() + f": {wrong or 'as due'}", flush=True)
            failures += wrong is not None
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
