"""Stand-ins for the models whose configuration or tokenizer many of upstream's tests read.

A test is only ever compared with itself on the release. So any model will do for one that passes
there, and nothing is downloaded.
"""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from vllm_series.engine.inputs import Inputs
from vllm_series.pins.defaults import UpstreamTests
from vllm_series.pins.project import Project, shipped_defaults
from vllm_series.system import cache, files
from vllm_series.system.git import Git

_REVISION = "0" * 40
_SMALL_FILES = (".json", ".jinja", ".model", ".txt")


def are_wanted(tree: Git, names: Iterable[str]) -> bool:
    """Whether any of the tree's tests names one of these models."""
    patterns = [f"-e{name}" for name in names]
    return bool(patterns) and tree.succeeds("grep", "-qF", *patterns, "--", "tests")


def _keep_first_tokens(tokenizer: Path, count: int) -> None:
    """Drop the rarer tokens of a BPE tokenizer.json. The others keep their ids."""
    data = json.loads(tokenizer.read_bytes()) if tokenizer.exists() else {}
    model = data.get("model", {})
    if model.get("type") != "BPE":
        return
    added = {token["content"] for token in data["added_tokens"]}
    vocab = {text: n for text, n in model["vocab"].items() if n < count or text in added}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["merges"] = [pair for pair in pairs if {*pair, "".join(pair)} <= vocab.keys()]
    model["vocab"] = vocab
    files.write(tokenizer, json.dumps(data))


def hub(model: Path, settings: UpstreamTests) -> Path:
    """Return a Hub cache in which each stand-in has the files of `model`, less its weights."""
    small = [path for path in sorted(model.iterdir()) if path.suffix in _SMALL_FILES]

    def make(folder: Path) -> None:
        for name, config in settings.stand_ins.items():
            repository = folder / f"models--{name.replace('/', '--')}"
            snapshot = repository / "snapshots" / _REVISION
            snapshot.mkdir(parents=True)
            files.write(repository / "refs" / "main", _REVISION)
            for path in small:
                shutil.copyfile(path, snapshot / path.name)
            if config:
                files.write(snapshot / "config.json", json.dumps(config))
            if name in settings.vocabularies:
                _keep_first_tokens(snapshot / "tokenizer.json", settings.vocabularies[name])

    wanted = repr((settings.stand_ins, settings.vocabularies))
    key = files.digest(wanted, *(path.name + files.sha256(path) for path in small))
    return cache.entry("stand-ins", key, make)


def variables(project: Project, tree: Git, inputs: Inputs) -> dict[str, str]:
    """Return the variables with which tests find the stand-ins, and download nothing."""
    settings = project.defaults.upstream_tests or shipped_defaults().upstream_tests
    assert settings
    found = {"HF_HUB_OFFLINE": "1"}
    if are_wanted(tree, settings.stand_ins):
        found["HF_HUB_CACHE"] = str(hub(inputs.model(project.model), settings))
    return found
