"""The newest series starts with its plain bug fixes, and each can go upstream alone."""

import pytest

import real_releases
from vllm_series.series import patch_files
from vllm_series.series.checkout import base


@pytest.mark.slow
@pytest.mark.usefixtures("real_downloads")
def test_the_bug_fixes_come_first_and_each_applies_to_the_release(tmp_path):
    pin = real_releases.PINS[-1]
    patches = patch_files.load(pin.folder)
    fixes = [patch for patch in patches if b"\nSubject: [Bugfix]" in patch.data]
    assert fixes and fixes == patches[: len(fixes)]

    release = base.repository(pin).with_env(GIT_INDEX_FILE=str(tmp_path / "index"))
    release("read-tree", base.TAG)

    def applies(patch):
        return release.succeeds("apply", "--cached", "--check", pin.folder / patch.name)

    assert [patch.name for patch in fixes if not applies(patch)] == []
    assert not all(map(applies, patches)), "the policy's patches build on each other"
