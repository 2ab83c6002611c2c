"""What --help and the start-up log say about the cap and the defaults is true."""

import re

import pytest

from setups import OVERRIDDEN


@pytest.mark.server(OVERRIDDEN)
def test_the_models_file_is_not_blamed_for_overrides(vllm):
    blamed = re.search(r"overridden by the model's `generation_config.json`: `(.*?)`", vllm.log)
    assert "temperature" in blamed[1]
    assert "top_k" not in blamed[1]


def test_help_says_that_the_models_own_limit_is_only_a_default(python):
    output = python("-m", "vllm.entrypoints.cli.main", "serve", "--help=generation-config")
    assert "only a default" in " ".join(output.split())
