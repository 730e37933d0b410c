"""Cases for `ci/compare`. The argument names one."""

import functools
import sys
import time

HISTORY = []


@functools.lru_cache(maxsize=500)
def cached(number: int) -> bytes:
    return bytes(4096)


for number in range(3000):
    if sys.argv[1] == "kept":
        HISTORY.append(bytes(4096))
    elif sys.argv[1] == "cache":
        cached(number)
    elif number == 700:
        spike = bytearray(200 << 20)
        del spike
    time.sleep(0.001)
