"""The series of the two newest releases are the same, patch for patch."""

import re
from collections import Counter

import pytest
from packaging.version import Version

from vllm_series.pins.pin import Pin
from vllm_series.pins.project import shipped_defaults
from vllm_series.series import patch_files
from world import ROOT

FOLDERS = [ROOT / "patches" / name for name in sorted(shipped_defaults().shipped, key=Version)[-2:]]
OLDER, NEWER = map(patch_files.load, FOLDERS)
# For each patch that differs, by its number: the reason.
EXCEPTIONS = {
    5: "The code that it replaces checks neither a null max_tokens nor min_tokens on 0.34.0.",
    15: "0.34.0 has no Nemotron diffusion model, so only DiffusionGemma is mended.",
    26: "The line of docs that it changes has one sentence less on 0.34.0.",
    29: "On 0.34.0, speech takes the default length also for audio that is not chunked.",
}


def essence(patch):
    """Return its message, and the lines that it adds and removes, wherever in a file they are."""
    message, _, diff = patch.data.decode().partition("\n---\n")
    changes = Counter(re.findall(r"(?m)^[-+](?!--|\+\+).*\S", diff))
    return patch.name, message.partition("\nSubject: ")[2], changes


def test_both_have_as_many_patches():
    assert len(OLDER) == len(NEWER) > 0


@pytest.mark.parametrize("number", range(1, len(NEWER) + 1))
def test_a_patch_is_the_same_in_both_unless_there_is_a_reason(number):
    older, newer = essence(OLDER[number - 1]), essence(NEWER[number - 1])
    if number in EXCEPTIONS:
        assert older != newer, "it no longer needs its exception"
    else:
        assert older == newer


def test_both_have_the_same_scripts_and_prose():
    older, newer = (
        {
            f.relative_to(folder): f.read_bytes()
            for f in folder.rglob("*")
            if f.suffix in (".py", ".md")
        }
        for folder in FOLDERS
    )
    assert older == newer != {}


@pytest.mark.parametrize("name", shipped_defaults().shipped)
def test_a_shipped_pin_names_only_patches_that_it_has(name):
    pin = Pin.load(ROOT / "patches" / name)
    slugs = {patch.name[5:].removesuffix(".patch") for patch in patch_files.load(pin.folder)}
    named = {declared.patch for declared in pin.config.perf.declared}
    assert named.union(*pin.config.rfcs.values()) <= slugs
    assert all((pin.folder / file).is_file() for file in pin.config.rfcs)
