"""Finding or downloading a model's folder, and making variants of it."""

import itertools
import json
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache as once
from pathlib import Path

from vllm_series.system import cache, files, hints
from vllm_series.system.errors import SeriesError, UsageError

GENERATION_CONFIG = "generation_config.json"

_WEIGHTS = ("*.safetensors", "*.bin")
_OTHER_FORMS = ("onnx/*", "openvino/*", "original/*", "runs/*", "coreml/*")
_SUPPORT = ["*.json", "*.jinja", "*.model", "*.py", "*.tiktoken", "*.txt"]
# Steps that run side by side ask for the same model.
_downloading = threading.Lock()


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def has_token() -> bool:
    from huggingface_hub import get_token

    return bool(get_token())


def is_cached(model: str) -> bool:
    folder = hub_cache() / f"models--{model.replace('/', '--')}" / "snapshots"
    return Path(model).exists() or any(any(folder.glob(f"*/{weights}")) for weights in _WEIGHTS)


def fetch(model: str) -> Path:
    """Return the folder of a model, which is downloaded first if `model` is a Hub id.

    vLLM is always given a folder: with a Hub id, old releases trip on mirrors of the Hub.
    """
    local = Path(model).expanduser()
    if local.exists():
        return local.resolve()
    if fetched := _fetched_snapshot(model):
        return fetched
    with _downloading:
        return download(model)


def fetched_hub() -> Path:
    """Return the Hub cache within our own cache, which `fetch` fills for use with no network."""
    return cache.root() / "hub"


def fetched_assets() -> Path:
    """Return the folder in our cache for the files that upstream's tests get from vLLM's store."""
    return cache.root() / "assets"


def _fetched_snapshot(model: str) -> Path | None:
    repository = fetched_hub() / f"models--{model.replace('/', '--')}"
    if not (repository / "refs" / "main").is_file():
        return None
    folder = repository / "snapshots" / (repository / "refs" / "main").read_text()
    return folder if any(any(folder.glob(weights)) for weights in _WEIGHTS) else None


@once
def variables() -> dict[str, str]:
    """Return the variables with which tests use what was fetched, if the Hub is out of reach."""
    if not fetched_hub().is_dir():
        return {}
    import httpx
    from huggingface_hub import constants

    with suppress(httpx.HTTPError):
        if not constants.HF_HUB_OFFLINE and httpx.head(constants.ENDPOINT, timeout=5):
            return {}
    return {
        "HF_HUB_CACHE": str(fetched_hub()),
        "HF_HUB_OFFLINE": "1",
        "VLLM_ASSETS_CACHE": str(fetched_assets()),
    }


def at_revision(model: str, args: Sequence[str]) -> str:
    """Return `model@revision` if a server's arguments ask for a revision of a Hub id."""
    words = [part for word in args for part in word.split("=", 1)]
    revisions = [value for flag, value in itertools.pairwise(words) if flag == "--revision"]
    return (
        f"{model}@{revisions[-1]}" if revisions and not Path(model).expanduser().exists() else model
    )


def _served_commit(model: str, revision: str | None, hub: Path | None) -> str | None:
    """Return the commit at which the Hub serves a model's config.json, if the model has one.

    A mirror can say that `main` is at a newer commit, whose files it does not have yet.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        config = hf_hub_download(model, "config.json", revision=revision, cache_dir=hub)
    except EntryNotFoundError:
        return revision
    return Path(config).parent.name


def _snapshot(model: str, hub: Path | None) -> Path | None:
    """Return None if no weights came. The client also says nothing if the listing fails."""
    from huggingface_hub import snapshot_download

    name, _, revision = model.partition("@")
    commit = _served_commit(name, revision or None, hub)
    for weights in _WEIGHTS:
        # Weights in a subfolder are another copy, but its settings, as in 1_Pooling/, are needed.
        folder = Path(
            snapshot_download(
                name,
                revision=commit,
                cache_dir=hub,
                allow_patterns=[*_SUPPORT, weights],
                ignore_patterns=[f"*/{weights}", *_OTHER_FORMS],
            )
        )
        if any(folder.glob(weights)):
            return folder
    return None


def download(model: str, hub: Path | None = None) -> Path:
    """Download a model into `hub`, or into the user's own Hub cache."""
    from huggingface_hub.errors import GatedRepoError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    as_folder = f"give a folder as {hints.option('model')}"
    try:
        if not (folder := _snapshot(model, hub)):
            time.sleep(2)
            folder = _snapshot(model, hub)
    except GatedRepoError as error:
        said = error.server_message or str(error).strip().splitlines()[-1]
        hint = f"Ask for access on its page and set HF_TOKEN, or {as_folder}."
        raise UsageError(f"{model} is gated: {said}", hint) from None
    except Exception as error:  # The Hub client's errors have no common base.
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"{model} is not a folder, and could not be downloaded from the Hub: {cause}",
            f"Check the name and the network, or {as_folder}.",
        ) from None
    if folder is None:
        raise UsageError(
            f"the Hub gave no weights for {model}, as {' or '.join(_WEIGHTS)}, in two tries",
            f"It may be busy, or have only another form, such as GGUF. Try later, or {as_folder}.",
        )
    return folder


def generation_config(model: Path) -> dict[str, object]:
    return _json_object(model / GENERATION_CONFIG)


def context_length(model: Path) -> int | None:
    """Return the longest sequence that the model's config.json allows, if it says."""
    config = _json_object(model / "config.json")
    found = config.get("max_position_embeddings") or config.get("n_positions")
    return found if isinstance(found, int) else None


def vocabulary_size(model: Path) -> int | None:
    match _json_object(model / "config.json"):
        case {"vocab_size": int(size)} | {"text_config": {"vocab_size": int(size)}}:
            return size
    return None


def bytes_in_float32(model: Path) -> int:
    """Estimate the size of a model's weights, once they are loaded in float32."""
    config = _json_object(model / "config.json")
    stored = next(filter(None, (list(model.glob(pattern)) for pattern in _WEIGHTS)), [])
    is_float32 = (config.get("dtype") or config.get("torch_dtype")) == "float32"
    return sum(path.stat().st_size for path in stored) * (1 if is_float32 else 2)


def has_chat_template(model: Path) -> bool:
    in_config = "chat_template" in _json_object(model / "tokenizer_config.json")
    return in_config or any(model.glob("chat_template.*"))


def _special_token(model: Path, *keys: str) -> int:
    config = _json_object(model / "config.json") | _json_object(model / GENERATION_CONFIG)
    for key in keys:
        match config.get(key):
            case int(token) | [int(token), *_]:
                return token
    return 0


def prefix_token(model: Path) -> int:
    """Return the token that stands before a text: the model's start token, or its end token."""
    return _special_token(model, "bos_token_id", "eos_token_id")


def end_token(model: Path) -> int:
    return _special_token(model, "eos_token_id")


def _json_object(path: Path) -> dict[str, object]:
    try:
        return dict(json.loads(files.read_text(path, 16 * files.MIB))) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise SeriesError(f"{path} is not a JSON object: {error}") from None


def variant(model: Path, folder: Path, config: Mapping[str, object] | bytes) -> Path:
    """Link `model`'s files into `folder`, and write another generation config beside them."""
    with files.staged(folder) as stage:
        for path in model.iterdir():
            if path.name != GENERATION_CONFIG:
                (stage / path.name).symlink_to(path)
        data = config if isinstance(config, bytes) else json.dumps(config).encode()
        (stage / GENERATION_CONFIG).write_bytes(data)
    return folder
