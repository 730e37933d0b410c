"""Run under `leakgate exec` by `ci/real-driver`, with the path of NVIDIA's library."""

import ctypes
import itertools
import subprocess
import sys

VERSIONS = [-1, 0, *(1000 * major + 10 * minor for major in range(1, 15) for minor in range(10))]


def exports(path: str) -> list[str]:
    """Without the `cudbg` symbols, through which only cuda-gdb talks to the driver."""
    table = subprocess.check_output(["nm", "-D", "--defined-only", "-j", path], text=True)
    return [name for name in table.split() if name.startswith("cu") and "cudbg" not in name]


def address_of(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(getattr(library, name, None), ctypes.c_void_p).value


def look_up(library: ctypes.CDLL, name: str, version: int, flags: int) -> tuple[int, int, int]:
    found, status = ctypes.c_size_t(0), ctypes.c_int(-1)
    result = library.cuGetProcAddress_v2(
        name.encode(), ctypes.byref(found), version, ctypes.c_uint64(flags), ctypes.byref(status)
    )
    return result, status.value, found.value


def main(path: str) -> int:
    ours, real, names = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(path), exports(path)
    if address_of(ours, "cuInit") == address_of(real, "cuInit"):
        sys.exit("error: run this under `leakgate exec`")
    faults = [f"{name} is not exported" for name in names if not address_of(ours, name)]
    real_names = {address_of(real, name): name for name in names}
    asked = sorted({*names, *(name.split("_")[0] for name in names), "cuNoSuchName"})
    queries = list(itertools.product(asked, VERSIONS, [0, 1, 2]))
    for query in queries:
        *expected, theirs = look_up(real, *query)
        *given, found = look_up(ours, *query)
        same = address_of(ours, real_names[theirs]) if theirs in real_names else theirs
        if given != expected or found not in (theirs, same):
            faults.append(f"{query}: {given}, but NVIDIA's {expected} {real_names.get(theirs)}")
    print(*faults[:20], sep="\n")
    print(f"{len(names)} exports and {len(queries)} queries: {len(faults)} differences")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
