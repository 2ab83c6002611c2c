"""A source tree that is ready to run, and the variables and arguments with which to run it.

The tree is not installed. It goes first on PYTHONPATH, and its dist-info lives in the cache. So all
trees of a pin share one environment, and an edit to Python needs no build.
"""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vllm_series import injected
from vllm_series.build import environment, models
from vllm_series.system import process, slots

HOST = "127.0.0.1"
# For every server and test that the harness starts itself: loopback only, and no usage reports.
PRIVATE = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": HOST,
    "VLLM_NO_USAGE_STATS": "1",
}
# The tree's `vllm` command gives this host to a server that names none, as upstream's tests do.
HOST_VARIABLE = "SERIES_DEFAULT_HOST"

# With an installed vLLM, these of our variables beat the user's. The first already includes theirs.
_PATHS = ("LD_LIBRARY_PATH", "PYTHONPYCACHEPREFIX")
_CARD_PLUGIN = str(injected.FOLDER / "card_plugin")
_LOOPBACK_PLUGIN = str(injected.FOLDER / "loopback_plugin")
_MEMORY_FLAG = "--gpu-memory-utilization"
# The tree's `vllm` command gives this share of the card to a server that names none.
SHARE_VARIABLE = "SERIES_DEFAULT_GPU_SHARE"
# With this much of the card free, any release's default share of it fits.
_FREE_FOR_DEFAULT = 0.95
_DEFAULT_SHARE = 0.9
_EAGER_FLAG = "--enforce-eager"
_NO_COMPILER = "TORCHDYNAMO_DISABLE"
# Left free for each process's CUDA context, which vLLM does not count.
_SPARE_GPU_GIB = 2
_GIB_PER_SERVER = 5
_MOST_SERVERS = 4


class InstalledPython(msgspec.Struct, frozen=True):
    """The `installed` backend: another Python, whose vLLM gives the kernels and packages."""

    path: str


# One of the pin's backends by its name, another Python, or None for the one that suits the machine.
BackendChoice = str | InstalledPython | None


class Testing(msgspec.Struct, frozen=True):
    """What only tests get: more variables, the user's to remove, and more of PYTHONPATH."""

    variables: dict[str, str] = {}
    unset: list[str] = []
    path: list[str] = []
    # The features that the probes must not switch on.
    lacks: list[str] = []


class Preload(msgspec.Struct, frozen=True):
    """Libraries that may be imported once, for all the processes of a run; see serving/warm.py."""

    libraries: list[str] = []
    variables: dict[str, str] = {}
    # Modules of the tree itself, for a step that starts many servers of that one tree.
    modules: list[str] = []


class Borrowed(msgspec.Struct, frozen=True):
    """What the `installed` backend takes from another Python, and the test tools that we add."""

    python: InstalledPython
    package_folders: list[str]
    tools: str


class Runtime(msgspec.Struct, frozen=True):
    """All that is needed to run a tree. It is plain data, so that it can be handed to pytest."""

    backend: str
    tree: str
    env: str
    site: str
    kernels: str
    variables: dict[str, str]
    serve_args: list[str]
    test_serve_args: list[str]
    # "cpu", "cuda", or another vendor's device. The backend's recipe decides, not its name.
    device: str = "cpu"
    # The folder of the files that the pin adds to the tree.
    extras: str = ""
    testing: Testing = Testing()
    preload: Preload = Preload()
    borrowed: Borrowed | None = None
    # If set, a replacement for `python` that starts with the preloaded libraries imported.
    launcher: str = ""
    # If set, the folder of slots that its tests share with other steps; see system/slots.py.
    slots: str = ""
    # Whether its test servers use vLLM's default of torch.compile and CUDA graphs.
    compiles: bool = False

    @property
    def python(self) -> str:
        if self.launcher:
            return self.launcher
        return self.borrowed.python.path if self.borrowed else f"{self.env}/bin/python"

    @property
    def choice(self) -> BackendChoice:
        """What to build another tree with, so that it runs as this one does."""
        return self.borrowed.python if self.borrowed else self.backend

    @property
    def package_folders(self) -> list[Path]:
        if self.borrowed:
            return list(map(Path, self.borrowed.package_folders))
        return environment.package_folders(Path(self.env))

    @property
    def vllm(self) -> str:
        return f"{self.site}/bin/vllm"

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def identity(self) -> str:
        """Text that holds every setting, apart from where the tree, launcher and slots are."""
        return repr(replace(self, tree="", launcher="", slots=""))

    def capacity(self) -> int:
        """Return how many test servers to run at once."""
        if self.slots:
            return slots.count(self.slots)
        most = 1 if self.on_gpu else _MOST_SERVERS
        return min(process.parallel_jobs(_GIB_PER_SERVER), most)

    def with_variables(self, variables: Mapping[str, str] | None) -> "Runtime":
        merged = {**self.testing.variables, **(variables or {})}
        return replace(self, testing=replace(self.testing, variables=merged))

    def with_plugin(self, folder: str | Path) -> "Runtime":
        """Return a copy whose tests can import what is in `folder`."""
        path = [*self.testing.path, str(folder)]
        return replace(self, testing=replace(self.testing, path=path))

    def like_a_card(self) -> "Runtime":
        """Return a copy whose test servers compute as a card does: its dtype, and its noise."""
        args = [*self.test_serve_args, "--dtype", "auto"]
        return replace(self, test_serve_args=args).with_plugin(_CARD_PLUGIN)

    @property
    def acts_as_card(self) -> bool:
        return _CARD_PLUGIN in self.testing.path

    def compiling(self) -> "Runtime":
        """Return a copy without the settings that make test servers run eagerly."""
        variables = {k: v for k, v in self.testing.variables.items() if k != _NO_COMPILER}
        return replace(
            self,
            serve_args=[arg for arg in self.serve_args if arg != _EAGER_FLAG],
            test_serve_args=[arg for arg in self.test_serve_args if arg != _EAGER_FLAG],
            testing=replace(self.testing, variables=variables),
            compiles=True,
        )

    def mode(self, args: Sequence[str] = ()) -> str:
        """Say how a test server that also gets `args` runs its model."""
        return "compiled" if self.compiles and _EAGER_FLAG not in args else "eager"

    def with_default_share(self, free_gib: float, total_gib: float) -> "Runtime":
        """Return a copy whose servers take vLLM's default share of the card, or what is free."""
        args = [w for a in self.test_serve_args for w in _split_flag(a, _MEMORY_FLAG)]
        if _MEMORY_FLAG in args[:-1]:
            at = args.index(_MEMORY_FLAG)
            del args[at : at + 2]
        unsized = replace(self, test_serve_args=args)
        if not math.isfinite(total_gib) or free_gib >= _FREE_FOR_DEFAULT * total_gib:
            return unsized
        share = min(_DEFAULT_SHARE, (free_gib - _SPARE_GPU_GIB) / total_gib)
        return unsized.with_variables({SHARE_VARIABLE: _rounded_down(share)})

    def dtype(self, args: Sequence[str] = ()) -> str:
        """Return the --dtype of a test server that also gets `args`."""
        words = [*self.serve_args, *self.test_serve_args, *args]
        split = [part for word in words for part in _split_flag(word, "--dtype")]
        named = [value for flag, value in itertools.pairwise(split) if flag == "--dtype"]
        return {"float": "float32"}.get(named[-1], named[-1]) if named else "auto"

    @property
    def card_share(self) -> float:
        """The share of the card's memory that a test server takes."""
        args = [w for a in self.test_serve_args for w in _split_flag(a, _MEMORY_FLAG)]
        named = [value for flag, value in itertools.pairwise(args) if flag == _MEMORY_FLAG]
        return float(named[-1]) if named else _DEFAULT_SHARE

    def sized_for(self, free_gib: float, total_gib: float, *, counts_others: bool) -> "Runtime":
        """Return a copy whose test servers take no more of the GPU's memory than is free.

        vLLM's flag is a share of the card's total memory. With `counts_others`, the engine takes
        what other processes hold out of that share.
        """
        args = [w for a in self.test_serve_args for w in _split_flag(a, _MEMORY_FLAG)]
        if _MEMORY_FLAG not in args[:-1] or not math.isfinite(total_gib):
            return self
        at = args.index(_MEMORY_FLAG) + 1
        share = min(float(args[at]), (free_gib - _SPARE_GPU_GIB) / total_gib)
        if counts_others:
            share += 1 - free_gib / total_gib
        args[at] = _rounded_down(share)
        return replace(self, test_serve_args=args)

    def environ(self, outer: Mapping[str, str]) -> dict[str, str]:
        """Return the variables `outer`, with this tree and its environment first on the paths."""

        def first(name: str, *folders: str) -> str:
            return os.pathsep.join([*folders, *filter(None, [outer.get(name)])])

        tools = [self.borrowed.tools] if self.borrowed else []
        return {
            **self.variables,
            **outer,
            **{k: v for k, v in self.variables.items() if self.borrowed and k in _PATHS},
            "PATH": first("PATH", f"{self.site}/bin", f"{self.env}/bin"),
            "PYTHONPATH": first("PYTHONPATH", self.tree, self.site, *tools, _LOOPBACK_PLUGIN),
            "VIRTUAL_ENV": self.env,
        }

    def test_environ(self) -> dict[str, str]:
        """Return the variables for a check. Here the pin's and the test's own beat the user's."""
        # OpenMP threads spin as they wait, so more threads than free cores is very slow.
        outer = {"OMP_NUM_THREADS": str(max(1, process.cores() // _MOST_SERVERS))}
        outer |= environment.activated(Path(self.env))
        for name in (*self.testing.unset, "VLLM_API_KEY"):
            outer.pop(name, None)
        outer["PYTHONPATH"] = os.pathsep.join(self.testing.path)
        ours = self.variables | models.variables() | self.testing.variables
        ours |= {**PRIVATE, HOST_VARIABLE: HOST}
        return self.environ(outer | ours) | environment.without_proxy(outer)


def _rounded_down(share: float) -> str:
    return f"{max(math.floor(share * 100 + 1e-6), 1) / 100:g}"


def _split_flag(arg: str, flag: str) -> list[str]:
    return arg.split("=", 1) if arg.startswith(f"{flag}=") else [arg]
