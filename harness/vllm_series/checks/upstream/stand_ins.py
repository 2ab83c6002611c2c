"""Stand-ins for the models whose configuration or tokenizer many of upstream's tests read.

A test is only ever compared with itself on the release. So any model will do for one that passes
there, and nothing is downloaded.
"""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from vllm_series.system import cache, files
from vllm_series.system.git import Git

_REVISION = "0" * 40
_SMALL_FILES = (".json", ".jinja", ".model", ".txt")


def are_wanted(tree: Git, names: Iterable[str]) -> bool:
    """Whether any of the tree's tests names one of these models."""
    patterns = [f"-e{name}" for name in names]
    return bool(patterns) and tree.succeeds("grep", "-qF", *patterns, "--", "tests")


def hub(model: Path, configs: Mapping[str, Mapping[str, object]]) -> Path:
    """Return a Hub cache in which each name in `configs` has the files of `model`, less weights.

    A config that is not empty takes the place of the model's own.
    """
    small = [path for path in sorted(model.iterdir()) if path.suffix in _SMALL_FILES]

    def make(folder: Path) -> None:
        for name, config in configs.items():
            repository = folder / f"models--{name.replace('/', '--')}"
            snapshot = repository / "snapshots" / _REVISION
            snapshot.mkdir(parents=True)
            files.write(repository / "refs" / "main", _REVISION)
            for path in small:
                shutil.copyfile(path, snapshot / path.name)
            if config:
                files.write(snapshot / "config.json", json.dumps(config))

    key = files.digest(repr(configs), *(path.name + files.sha256(path) for path in small))
    return cache.entry("stand-ins", key, make)
