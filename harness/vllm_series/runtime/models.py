"""Model folders."""

import json
from collections.abc import Mapping
from pathlib import Path

from vllm_series.system import files, hints
from vllm_series.system.errors import SeriesError, UsageError

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GENERATION_CONFIG = "generation_config.json"

_SUPPORT = ["*.json", "*.jinja", "*.model", "*.py", "*.tiktoken", "*.txt"]


def fetch(model: str) -> Path:
    """A local folder. Given a Hub id, old vLLM probes for optional files and trips on mirrors."""
    local = Path(model).expanduser()
    if local.exists():
        return local.resolve()
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        for weights in ("*.safetensors", "*.bin"):
            folder = Path(
                snapshot_download(model, allow_patterns=[*_SUPPORT, weights], ignore_patterns="*/*")
            )
            if any(folder.glob(weights)):
                break
    except Exception as error:  # The Hub client's errors have no common base.
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"{model} is not a folder, and could not be downloaded from the Hub: {cause}",
            f"Check the name and the network, or give a folder as {hints.option('model')}.",
        ) from None
    return folder


def generation_config(model: Path) -> dict[str, object]:
    path = model / GENERATION_CONFIG
    try:
        return dict(json.loads(files.read_text(path))) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise SeriesError(f"{path} is not a JSON object: {error}") from None


def variant(model: Path, folder: Path, config: Mapping[str, object] | bytes) -> Path:
    """`model`'s files linked into `folder`, beside another generation config."""
    with files.staged(folder) as stage:
        for path in model.iterdir():
            if path.name != GENERATION_CONFIG:
                (stage / path.name).symlink_to(path)
        data = config if isinstance(config, bytes) else json.dumps(config).encode()
        (stage / GENERATION_CONFIG).write_bytes(data)
    return folder
