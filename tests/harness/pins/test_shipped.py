"""The shipped pins are one series, and each names only what it has."""

from itertools import pairwise

import pytest

from real_releases import SHIPPED
from vllm_series.series import following
from world import ROOT

each_pin = pytest.mark.parametrize("pin", SHIPPED, ids=lambda pin: pin.name)


@each_pin
def test_a_pin_names_only_patches_and_files_that_it_has(pin):
    slugs = {patch.slug for patch in following.load(pin)}
    named = {declared.patch for declared in pin.config.perf.declared}
    assert named.union(*pin.config.rfcs.values()) <= slugs
    assert all(pin.path(file).is_file() for file in pin.config.rfcs)
    assert all((ROOT / "tests/live" / case).is_file() for case in pin.config.live.cases)


def test_the_current_releases_follow_the_newest_and_lack_none_of_its_changes():
    for pin, newer in pairwise(SHIPPED[1:]):
        assert pin.leader.name == newer.name and following.behind(pin) == []
        patches = following.load(pin)
        assert sum(patch.inherited for patch in patches) > len(patches) / 2
