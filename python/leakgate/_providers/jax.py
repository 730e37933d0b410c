from typing import Any

# `jax.live_arrays` would start a backend.
LIBRARY = "jax._src.xla_bridge"
NAME = "JAX's live arrays"


def bytes_in_use(bridge: Any) -> int:
    backends = getattr(bridge, "_backends", {}).values()
    return sum(array.nbytes for backend in backends for array in backend.live_arrays())
