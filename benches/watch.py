"""Processor time and peak RSS under `leakgate watch` and its peers, over those of the bare program.

    python benches/watch.py LEAKGATE [ROUNDS]

The interpreter needs PyTorch, transformers and memray, and heaptrack must be installed. The time is
that of all processes, the tool's own too. Each figure is a median, and the tools take turns.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAMS = {
    "training distilgpt2": """
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
optimizer, ids = torch.optim.SGD(model.parameters(), lr=1e-4), torch.randint(50_000, (1, 32))
for _ in range(16):
    optimizer.zero_grad(); model(ids, labels=ids).loss.backward(); optimizer.step()
""",
    "training a small MLP": """
import torch
from torch import nn
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5000):
    optimizer.zero_grad(); model(torch.randn(32, 64)).square().mean().backward(); optimizer.step()
""",
    "JSON round trips": """
import json
for _ in range(250):
    rows = [{"id": i, "name": f"row{i}", "tags": [str(i), i * 0.5]} for i in range(5000)]
    json.loads(json.dumps(rows))
""",
}


def cost(command: list[str]) -> tuple[float, float]:
    """Seconds, and the MiB of the largest process."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} ended with the status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(leakgate: str, rounds: str = "3") -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        script, python = Path(folder, "program.py"), sys.executable
        memray = [python, "-m", "memray", "run", "--force", "--output", f"{folder}/memray.bin"]
        tools = {
            "bare": [python],
            "leakgate watch": [leakgate, "watch", "--", python],
            "memray run": memray,
            "memray run --native": [*memray, "--native"],
            "heaptrack": ["heaptrack", "--output", f"{folder}/heaptrack", python],
        }
        for name, text in PROGRAMS.items():
            script.write_text(text)
            runs = [[cost([*it, str(script)]) for it in tools.values()] for _ in range(int(rounds))]
            print(f"{name}: {runs[0][0][0]:.1f} s and {runs[0][0][1]:.0f} MiB bare")
            for place, tool in list(enumerate(tools))[1:]:
                ratios = [run[place][0] / run[0][0] for run in runs]
                extra = statistics.median(run[place][1] - run[0][1] for run in runs)
                span = f"{min(ratios):.2f} to {max(ratios):.2f}"
                print(f"    {tool}: {statistics.median(ratios):.2f} ({span}), {extra:+.0f} MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
