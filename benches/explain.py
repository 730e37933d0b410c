"""How long it takes to explain a leak beside 5 million live Python objects, and how much memory."""

import resource
import time

import leakgate


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


unrelated, kept, ended = [[] for _ in range(5_000_000)], [], [0.0]


def step():
    kept.append(bytearray(100))
    ended[0] = time.perf_counter()


before = peak_mib()
report = leakgate.check(step, passes=16)
assert report.findings[0].holder == "kept", report
print(f"explained in {time.perf_counter() - ended[0]:.1f} s; RSS {before} MiB, then {peak_mib()}")
