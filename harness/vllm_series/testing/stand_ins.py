"""Stand-ins for the models whose configuration or tokenizer upstream's tests read.

A test is compared with itself on the release, so any model will do for one that passes there, and
nothing is downloaded. Every Hub id that the tests name gets the test model's files. Beyond that:

- one that tests/models/registry.py names gets the default config of its architecture;
- a multimodal one gets its processor's placeholders as tokens, and their ids in its config;
- one that a parser's test names gets the markers that the parsers look for, as tokens.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from vllm_series.pins.defaults import UpstreamTests
from vllm_series.pysource.package import Sources
from vllm_series.system import cache, files
from vllm_series.system.git import Git

_REVISION = "0" * 40
_SMALL_FILES = (".json", ".jinja", ".model", ".txt")
_HUB_ID = re.compile(rb"""["']([A-Za-z0-9][\w.-]{1,40}/[A-Za-z0-9][\w.-]{1,80})["']""")
_EXAMPLE = re.compile(rb'"(\w+)":\s*_HfExamplesInfo\(\s*"([\w.-]+/[\w.-]+)"')
_MARKER = re.compile(r'"(<[^<>\s"{}\\()*+?]{2,40}>|\[/?[A-Z_]{3,30}\])"')
# As in f"<tool_call{suffix}>", where the stand-in's tokenizer has no suffix.
_PLACEHOLDER = re.compile(r"(?<=\w)\{[\w.]+\}(?=>)")
# One with bars is a marker wherever it is, as within a regular expression.
_BARRED_MARKER = re.compile(r"<[|\uff5c][\w\u2581]{2,40}[|\uff5c]>")
_MEDIA_TOKEN = re.compile(r'\b(image|video|audio)_token\b.*?"(<[^<>\s"]+>)"')
_FILE = re.compile(r"\.[a-z]{2,5}$")
_PARSERS = re.compile(r"pars(er|ing)|reasoning")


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


def _add_markers(tokenizer: Path, markers: Iterable[str]) -> None:
    data = json.loads(tokenizer.read_bytes()) if tokenizer.exists() else {}
    if not isinstance(vocab := data.get("model", {}).get("vocab"), dict):
        return
    added = data["added_tokens"]
    known = {*vocab, *(token["content"] for token in added)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    new = enumerate((marker for marker in markers if marker not in known), start=len(known))
    tokens = {number: {"content": marker, **flags} for number, marker in new}
    added += [{"id": number, **token} for number, token in tokens.items()]
    files.write(tokenizer, json.dumps(data))
    # Where the config has this table, Transformers 5 takes the added tokens from it alone.
    path = tokenizer.with_name("tokenizer_config.json")
    config = json.loads(path.read_bytes()) if path.exists() else {}
    if "added_tokens_decoder" in config:
        config["added_tokens_decoder"] |= tokens
        files.write(path, json.dumps(config))


def _configs(tests: Sources, sites: Sequence[Path]) -> dict[str, dict[str, object]]:
    """Return a config for each example of an architecture that transformers has defaults for."""
    tables = (site / "transformers/models/auto/modeling_auto.py" for site in sites)
    text = "".join(table.read_text() for table in tables if table.exists())
    types = {name: kind for kind, name in reversed(re.findall(r'\("([\w-]+)", "(\w+)"\)', text))}
    examples = _EXAMPLE.findall(tests.texts.get("tests/models/registry.py", b""))
    return {
        model.decode(): {"architectures": [name.decode()], "model_type": types[name.decode()]}
        for name, model in reversed(examples)
        if name.decode() in types
    }


def _media_tokens(model_type: object, sites: Sequence[Path]) -> dict[str, str]:
    """Return the token that stands in a prompt for an image, a video or a sound, by its kind."""
    path = f"transformers/models/{model_type}/processing_{model_type}.py"
    text = "".join((site / path).read_text() for site in sites if (site / path).exists())
    return dict(reversed(_MEDIA_TOKEN.findall(text)))


def _media_ids(tokenizer: Path, media: Mapping[str, str]) -> dict[str, object]:
    """Return the keys by which a config names those tokens. Architectures differ in spelling."""
    if not (media and tokenizer.exists()):
        return {}
    ids = {one["content"]: one["id"] for one in json.loads(tokenizer.read_bytes())["added_tokens"]}
    return {
        f"{kind}_token_{spelling}": ids[token]
        for kind, token in media.items()
        if token in ids
        for spelling in ("id", "index")
    }


def _models_in(text: bytes, settings: UpstreamTests) -> set[str]:
    found = {name for name in map(bytes.decode, _HUB_ID.findall(text)) if not _FILE.search(name)}
    return found | {name for name in settings.stand_ins if f'"{name}"'.encode() in text}


def _markers(tree: Git) -> list[str]:
    paths = filter(_PARSERS.search, tree.names("ls-files", "--", "vllm/*.py"))
    texts = Sources.read(tree.path, paths).texts.values()
    code = "\n".join(text.decode(errors="replace") for text in texts)
    return sorted({*_MARKER.findall(_PLACEHOLDER.sub("", code)), *_BARRED_MARKER.findall(code)})


def _small_files(model: Path) -> list[Path]:
    return [path for path in sorted(model.iterdir()) if path.suffix in _SMALL_FILES]


def _add_model(hub: Path, name: str, sources: Iterable[Path], config: Mapping[str, object]) -> None:
    repository = hub / f"models--{name.replace('/', '--')}"
    snapshot = repository / "snapshots" / _REVISION
    snapshot.mkdir(parents=True, exist_ok=True)
    files.write(repository / "refs" / "main", _REVISION)
    if config:
        files.write(snapshot / "config.json", json.dumps(config))
        # With no settings of its own, a multimodal model gets its architecture's processor.
        files.write(snapshot / "preprocessor_config.json", "{}")
    for path in sources:
        if not (snapshot / path.name).exists():
            (snapshot / path.name).symlink_to(f"../../../{path.relative_to(hub)}")


def hub(
    tree: Git,
    sites: Sequence[Path],
    fetch: Callable[[], Mapping[str, Path]],
    settings: UpstreamTests,
) -> Path:
    """Return a Hub cache for the tests of `tree`, which run with the packages in `sites`.

    The models that `fetch` gets keep their own files, less weights.
    The first is the test model.
    """
    tests = Sources.under(tree, "tests")
    named = {path: _models_in(text, settings) for path, text in tests.texts.items()}
    if not any(named.values()):
        return cache.entry("stand-ins", "none", lambda _: None)
    real = fetch()
    parsed = {name for path in filter(_PARSERS.search, named) for name in named[path]}
    configs: dict[str, dict[str, object]] = {name: {} for own in named.values() for name in own}
    configs |= _configs(tests, sites) | settings.stand_ins
    markers = _markers(tree)
    media = {name: _media_tokens(one.get("model_type"), sites) for name, one in configs.items()}
    # All the multimodal stand-ins share one tokenizer, since each copy takes megabytes.
    placeholders = sorted({token for own in media.values() for token in own.values()})
    model = next(iter(real.values()))

    def make(folder: Path) -> None:
        def copy(source: Path, name: str, tokens: int = 0, more: Sequence[str] = ()) -> list[Path]:
            own = folder / "files" / name
            if not own.exists():
                own.mkdir(parents=True)
                for path in _small_files(source):
                    files.write(own / path.name, path.read_bytes())
                if tokens:
                    _keep_first_tokens(own / "tokenizer.json", tokens)
                if more:
                    _add_markers(own / "tokenizer.json", more)
            return sorted(own.iterdir())

        for name, source in real.items():
            if not Path(name).exists():
                _add_model(folder, name, copy(source, files.digest(name)), {})
        for name in configs.keys() - real.keys():
            is_for_parsers = name in parsed and name not in settings.vocabularies
            tokens = settings.vocabularies.get(name, 0)
            more = [*(markers if is_for_parsers else ()), *(placeholders if media[name] else ())]
            variant = files.digest(str(tokens), *more)
            sources = copy(model, variant, tokens, list(dict.fromkeys(more)))
            ids = _media_ids(folder / "files" / variant / "tokenizer.json", media[name])
            _add_model(folder, name, sources, ids | configs[name])

    contents = (f.name + files.sha256(f) for one in real.values() for f in _small_files(one))
    wanted = (sorted(configs.items()), sorted(parsed), markers, placeholders, list(real), settings)
    return cache.entry("stand-ins", files.digest(repr(wanted), *contents), make)
