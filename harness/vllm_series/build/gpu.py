"""The NVIDIA cards of this machine, and whether a backend can use the one that CUDA would."""

import os
import re
import shutil
from dataclasses import dataclass, replace

from vllm_series import injected
from vllm_series.pins.pin import Cuda
from vllm_series.system import process

PROGRAM = "nvidia-smi"
# It describes a made-up card, so that a rehearsal goes through the same detection.
FAKE_PROGRAM = str(injected.FOLDER / "fake-nvidia-smi")


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    capability: str
    free_gib: float
    total_gib: float = float("inf")
    uuid: str = ""
    # Its place in nvidia-smi's list; None for one slice (a MIG instance) of a card.
    index: int | None = 0


def _query(program: str, fields: str) -> list[list[str]]:
    options = [f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    done = process.run([program, *options], check=False)
    lines = done.stdout.decode(errors="replace").splitlines() if done.returncode == 0 else []
    rows = [line.strip().rsplit(", ", fields.count(",")) for line in lines]
    return [row for row in rows if len(row) == fields.count(",") + 1]


def _gib(mib: str) -> float:
    return int(mib) / 1024 if mib.isdigit() else float("inf")  # Shared memory shows as [N/A].


def find(program: str = PROGRAM) -> list[Gpu]:
    """Return every GPU that the driver reports; none when there is no working driver."""
    if shutil.which(program) is None:
        return []
    rows = _query(program, "name,driver_version,compute_cap,memory.free")
    more = dict(enumerate(_query(program, "uuid,memory.total"))) if rows else {}
    cards = []
    for index, (name, driver, capability, free) in enumerate(rows):
        uuid, total = more.get(index, ("", free))
        cards.append(Gpu(name, driver, capability, _gib(free), _gib(total), uuid, index))
    return cards


def _slice(program: str, cards: list[Gpu], uuid: str) -> Gpu | None:
    """Find a MIG instance. nvidia-smi lists it under its card, with its memory in its name."""
    card = None
    for line in process.run([program, "-L"], check=False).stdout.decode().splitlines():
        if whole := re.match(r"GPU (\d+):", line):
            card = next((card for card in cards if card.index == int(whole[1])), None)
        elif card and (part := re.search(rf"MIG (\S*?(\d+)gb\S*) .*{re.escape(uuid)}", line)):
            gib = int(part[2]) * 1e9 / 2**30
            name = f"{card.name}, slice {part[1]}"
            return replace(card, name=name, free_gib=gib, total_gib=gib, uuid=uuid, index=None)
    return None


def visible(program: str = PROGRAM) -> list[Gpu]:
    """Return the GPUs that CUDA would use, in its order, as CUDA_VISIBLE_DEVICES selects them."""
    cards = find(program)
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None or not cards or program == FAKE_PROGRAM:
        return cards
    chosen = []
    for word in map(str.strip, setting.split(",")):
        if word.startswith("MIG-"):
            matches = list(filter(None, [_slice(program, cards, word)]))
        elif word.startswith("GPU-"):
            matches = [card for card in cards if card.uuid.startswith(word)]
        else:
            matches = [card for card in cards if str(card.index) == word]
        if len(matches) != 1:
            break  # CUDA ignores an entry that names no single card, and all that follow it.
        chosen += matches
    return chosen


def variables(cards: list[Gpu]) -> dict[str, str]:
    """Return the variables that make CUDA use these cards, and not others of the same number.

    CUDA puts the fastest card first unless it is told otherwise, and old vLLM cannot read a UUID.
    """
    if not cards or any(card.index is None for card in cards):
        return {}
    numbers = ",".join(str(card.index) for card in cards)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": numbers}


def why_unusable(backend: Cuda, program: str = PROGRAM) -> str:
    """Return why `backend` cannot run on the card that would be used; "" if it can."""
    cards = visible(program)
    if not cards:
        if find(program):
            setting = os.environ["CUDA_VISIBLE_DEVICES"]
            return f"CUDA_VISIBLE_DEVICES is {setting!r}, which selects no NVIDIA GPU"
        return "there is no NVIDIA GPU with a working driver here"
    card = cards[0]
    if not re.fullmatch(r"\d+\.\d+ \d+[\d.]*", f"{card.capability} {card.driver}"):
        return f"nvidia-smi does not report the compute capability and driver of {card.name}"
    capability = float(card.capability)
    has = f"the compute capability of {card.name} is {card.capability}"
    if capability < backend.min_capability:
        return f"{has}, and {backend.min_capability} is needed"
    if backend.max_capability is not None and capability > backend.max_capability:
        return f"{has}, and this release's kernels stop at {backend.max_capability}"
    newer = [v for start, v in backend.min_driver_from.items() if capability >= float(start)]
    driver = int(card.driver.partition(".")[0])
    needed = max([backend.min_driver, *newer])
    if driver < needed:
        return f"the NVIDIA driver version is {driver}, and {needed} is needed for {card.name}"
    return ""
