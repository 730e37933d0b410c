"""Compares what `ci/performance` has measured with the stored ratios. Lower is better."""

import argparse
import json
import sys
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

# Processors differ by about this much in how they favour one side.
LOSS_FROM = 1.25


class Row(NamedTuple):
    part: str
    name: str
    ours: str
    peers: str
    target: str
    stored: str


def median_time(folder: Path) -> float:
    estimates = json.loads((folder / "new" / "estimates.json").read_text())
    return float(estimates["median"]["point_estimate"])


def has_run(row: Row, results: Path) -> bool:
    return (results / ("scale.txt" if row.part == "scale" else row.name)).exists()


def measured(row: Row, results: Path) -> float:
    if row.part == "scale":
        lines = (results / "scale.txt").read_text().splitlines()
        return float(dict(line.split() for line in lines)[row.name])
    fastest = min(median_time(results / row.name / peer) for peer in row.peers.split(","))
    return median_time(results / row.name / row.ours) / fastest


def middle_half(ratios: list[float]) -> tuple[float, float]:
    low, _, high = quantiles(ratios, method="inclusive")
    return low, high


def standing(row: Row, ratios: list[float]) -> str:
    """A disturbance spoils some rounds, and slower code spoils nearly all."""
    if row.target != "-" and median(ratios) <= float(row.target):
        return "met"
    if row.stored != "-" and middle_half(ratios)[0] > LOSS_FROM * float(row.stored):
        return "LOSS"
    return "" if row.target == "-" else "missed"


def line_of(row: Row) -> str:
    return "{:7}{:23}{:11}{:12}{:7}{}".format(*row)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", action="store_true")
    parser.add_argument("table", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("parts", nargs="+")
    arguments = parser.parse_args()
    rows = [Row(*line.split()) for line in arguments.table.read_text().splitlines()]
    print(f"{line_of(rows[0]):68}now     middle half")
    has_loss = has_gap = False
    for at, row in enumerate(rows):
        if row.part not in arguments.parts:
            continue
        try:
            rounds = [folder for folder in arguments.results.iterdir() if has_run(row, folder)]
            ratios = [measured(row, folder) for folder in rounds]
            spread = "{:.2f} to {:.2f}".format(*middle_half(ratios))
        except (OSError, KeyError, ValueError) as error:
            print(f"{line_of(row):68}not measured: {error}")
            has_gap = True
            continue
        ratio = median(ratios)
        print(f"{line_of(row):68}{ratio:<8.2f}{spread:16}{standing(row, ratios)}")
        has_loss |= standing(row, ratios) == "LOSS"
        rows[at] = row._replace(stored=f"{ratio:.2f}")
    if arguments.store:
        arguments.table.write_text("".join(f"{line_of(row)}\n" for row in rows))
    return 1 if has_loss and not arguments.store else 3 if has_gap else 0


if __name__ == "__main__":
    sys.exit(main())
