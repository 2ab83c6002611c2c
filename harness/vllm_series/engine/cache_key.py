"""Hash the harness, pin, packages, variables and machine: what every saved result depends on."""

import json
import platform
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlparse

import msgspec
from msgspec.structs import replace

from vllm_series.build import environment, gpu
from vllm_series.build.runtime import Runtime
from vllm_series.engine.inputs import Inputs
from vllm_series.pins.pin import FILE_NAME, Pin
from vllm_series.system import files, process

_PACKAGE = Path(__file__).resolve().parents[1]


def _sources_elsewhere(site: Path) -> Iterator[Path]:
    """Yield the folders from which a site's editable packages are imported."""
    for listing in site.glob("*.pth"):
        for line in listing.read_text(errors="replace").splitlines():
            if line.startswith("/"):
                yield Path(line)
    for record in site.glob("*.dist-info/direct_url.json"):
        origin = json.loads(record.read_bytes())
        if origin.get("dir_info", {}).get("editable"):
            yield Path(unquote(urlparse(origin["url"]).path))


def _is_importable(path: str, *, inputs: Inputs) -> bool:
    """In a package's own project, logs and the like change all the time, and decide nothing."""
    is_ours = Path(path).is_relative_to(inputs.folder.parents[1])
    in_package = Path(path).with_name("__init__.py").exists()
    return not is_ours and (path.endswith((".py", ".so")) or in_package)


def packages(inputs: Inputs, name: str, sites: list[Path]) -> str:
    """Return a key for the content of the packages in `sites`, which a user can add to."""
    key = inputs.watch(f"the packages of {name}", sites)
    if editable := sorted({folder for site in sites for folder in _sources_elsewhere(site)}):
        wanted = partial(_is_importable, inputs=inputs)
        key += inputs.watch(f"the editable packages of {name}", editable, wanted)
    return key


def harness(inputs: Inputs) -> str:
    """Return a key for the harness's own code, and for the libraries that it runs on."""
    folders = sorted(
        path for path in _PACKAGE.iterdir() if path.name not in ("shipped", "__pycache__")
    )
    libraries = sorted(path.name for path in Path(msgspec.__file__).parents[1].glob("*.dist-info"))
    return files.digest(inputs.watch("the harness", folders), *libraries)


def _machine(runtime: Runtime) -> str:
    processor = re.findall(r"^(?:model name|flags)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M)
    cards = [(c.name, c.uuid, c.driver) for c in gpu.visible()] if runtime.on_gpu else []
    return repr((processor[:2], process.cores(), platform.libc_ver(), cards))


def _variables(inputs: Inputs, runtime: Runtime) -> str:
    """Return a key for the user's variables, and for the files that vLLM's own variables name."""
    inherited = environment.inherited()
    own = sorted(item for item in inherited.items() if not item[0].startswith(process.LEASH_PREFIX))
    named = {
        Path(value)
        for name, value in (inherited | runtime.variables | runtime.testing.variables).items()
        if name.startswith("VLLM_") and value.startswith("/") and Path(value).is_file()
    }
    return repr(own) + "".join(inputs.watch(str(path), [path]) for path in sorted(named))


def with_fixed_files(pin: Pin, inputs: Inputs) -> Pin:
    """Return the pin as it was read, with our copy of each file that its settings name."""
    fixed = partial(inputs.arguments, relative=False)
    config = pin.config
    backends = {
        name: replace(b, serve_args=fixed(b.serve_args), test_serve_args=fixed(b.test_serve_args))
        for name, b in config.backends.items()
    }
    engines = {
        name: replace(e, rehearsal=e.rehearsal and str(inputs.copy(pin.path(e.rehearsal))))
        for name, e in config.live.engines.items()
    }
    live = replace(config.live, server_args=fixed(config.live.server_args), engines=engines)
    gate = config.gate and replace(
        config.gate,
        args=fixed(config.gate.args),
        compare=[
            replace(c, unpatched=fixed(c.unpatched), patched=fixed(c.patched))
            for c in config.gate.compare
        ],
    )
    return Pin(pin.folder, replace(config, backends=backends, live=live, gate=gate), pin.leader)


def key(inputs: Inputs, pin: Pin, runtime: Runtime) -> str:
    """Return the key. It hashes the pin as it is in memory, since that is what the run uses."""
    inputs.keys[FILE_NAME] = settings = files.digest(msgspec.json.encode(pin.config))
    return files.digest(
        harness(inputs),
        settings,
        runtime.identity,
        packages(inputs, "vLLM's environment", runtime.package_folders),
        _variables(inputs, runtime),
        _machine(runtime),
    )
