from typing import Any

LIBRARY = "pyarrow.lib"
NAME = "Arrow's memory pool"


def bytes_in_use(arrow: Any) -> int:
    return int(arrow.total_allocated_bytes())
