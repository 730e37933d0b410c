"""The `leakgate` command. It replaces this process with the native program in the wheel."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python may have changed the locale in its environment, and it ignores SIGXFSZ. A watched
    # program must inherit neither.
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    environment = {name: value for name, _, value in (it.partition(b"=") for it in entries) if name}
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    environment.setdefault(b"LEAKGATE_PYTHON", os.fsencode(sys.executable))
    program = Path(__file__).with_name("_bin") / "leakgate"
    os.execve(program, ["leakgate", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
