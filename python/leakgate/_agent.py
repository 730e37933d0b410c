"""What `leakgate watch` runs in each interpreter. The preloaded library carries its source.

It starts before the program does, so it imports only what is built in. The rest of the package is
loaded once there is work for it.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, Protocol

    from ._messages import Roots, Search

    class Native(Protocol):
        def attach(self, running: int, importing: int, *libraries: str) -> bool:
            """Takes the addresses of two code objects. Says whether the heap is being sampled."""

        def at_exit(self) -> None: ...

        def count_step(self, *ignored: object) -> None: ...

        def garbage(
            self, get_objects: Callable[[int | None], list[Any]], *generations: int | None
        ) -> list[object]:
            """What a collection of these would free."""

        def report(self, word: str, text: str) -> None:
            """Writes a line of the journal."""

        def search(self, roots: Roots) -> Search:
            """For the sites that the supervisor has asked about."""

        def set_gauges(self, garbage_sightings: int, *libraries: int) -> None: ...

        def site_at(self, address: int) -> int | None:
            """The site of the block that starts there, if that is among the samples."""


_PACKAGE = "_leakgate"
_FILES = "<leakgate>/"
# With none of these imported, there are no statistics to read.
_LIBRARIES = ("torch", "pyarrow", "jax")


class Agent:
    def __init__(
        self, functions: "dict[str, Any]", sources: dict[str, str], step: str, shows_samples: bool
    ) -> None:
        globals()["__package__"] = _PACKAGE
        namespace: Any = type(sys.implementation)
        self._native: Native = namespace(**functions)
        self._sources = {_PACKAGE: "__init__"} | {
            f"{_PACKAGE}.{it.removesuffix('/__init__').replace('/', '.')}": it for it in sources
        }
        self._texts, self._step, self._shows_samples = sources, step, shows_samples
        self._watched: Any = None
        self._is_registered, self._counts_optimizers = False, not step
        self._attach()

    def _attach(self) -> None:
        standard = sys.modules["encodings"].__path__[0].removesuffix("encodings")
        # A virtual environment may not have set `sys.prefix` yet.
        prefixes = (sys.prefix, sys.executable.rpartition("/bin/")[0] or sys.prefix)
        launchers = (f"{prefix}/bin/" for prefix in prefixes)
        libraries = (standard, *launchers, "<frozen ", "<string>", "<shim>", _FILES)
        importing = sys.modules["_frozen_importlib"]._find_and_load.__code__
        self._is_sampling = self._native.attach(
            id(sys._getframe().f_code), id(importing), *libraries
        )

    def take_turn(self) -> bool:
        """Says whether this is a moment at which a module may be imported."""
        interrupted = sys._getframe().f_back
        # Before Python 3.12, an import inside the import system's own code breaks its locks.
        if (
            not self._is_sampling
            or not interrupted
            or "importlib" in interrupted.f_code.co_filename
        ):
            return False
        if not self._is_registered:
            self._is_registered = True
            __import__("atexit").register(self._native.at_exit)
        if self._step and self._load("_steps").count_calls(self._step, self._native):
            self._step = ""
        if self._watched is None and any(map(self._is_imported, _LIBRARIES)):
            self._watched = self._load("_watched").Watched(
                self._native, self._shows_samples, self._counts_optimizers
            )
        if self._watched is not None:
            self._watched.take_turn()
        return True

    def explain(self) -> str:
        return str(self._load("_watched").explain(self._native, self._shows_samples))

    @staticmethod
    def is_own(error: BaseException) -> bool:
        """False for what a signal handler of the program has raised in the middle of our code."""
        handlers = sys.modules["_signal"]
        codes = [getattr(handlers.getsignal(it), "__code__", None) for it in range(1, 32)]
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_code not in codes:
            trace = trace.tb_next
        return isinstance(error, Exception) and trace is None

    @staticmethod
    def _is_imported(name: str) -> bool:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        return spec is not None and not getattr(spec, "_initializing", False)

    def _load(self, module: str) -> "Any":
        if (name := f"{_PACKAGE}.{module}") not in sys.modules:
            finders: list[Any] = sys.meta_path
            finders.append(self)
            try:
                __import__(name)
            finally:
                finders.remove(self)
        return sys.modules[name]

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self._sources:
            return None
        is_package = self._sources[name].endswith("__init__")
        return sys.modules["_frozen_importlib"].ModuleSpec(name, self, is_package=is_package)

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        file = self._sources[module.__name__]
        exec(compile(self._texts.get(file, ""), f"{_FILES}{file}.py", "exec"), vars(module))
