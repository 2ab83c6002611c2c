"""Upstream's own threshold files, read as each real release's test reads them."""

import re
from pathlib import PurePosixPath

import pytest
import yaml

import real_releases
from vllm_series.checks.accuracy import upstream_config
from vllm_series.system.errors import SeriesError
from world import write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_downloads")]
OLD, NEW = real_releases.PINS
BOTH = pytest.mark.parametrize("pin", real_releases.PINS, ids=lambda pin: pin.name)
FILE = """model_name: "some/model"
tasks:
- name: "gsm8k"
  metrics:
  - name: "exact_match,strict-match"
    value: 0.5
limit: 250
num_fewshot: 5
"""


def read(pin, path):
    return upstream_config.read(path, pin)


@pytest.fixture
def one(tmp_path):
    def read_text(pin, text):
        write(tmp_path, {"one.yaml": text})
        (found,) = read(pin, tmp_path / "one.yaml")
        return found

    return read_text


@pytest.mark.parametrize(("pin", "count", "refused"), [(OLD, 23, 0), (NEW, 47, 6)])
def test_every_file_of_the_release_is_read_or_refused_by_name(pin, count, refused, tmp_path):
    names = real_releases.names_in(pin, ".buildkite/lm-eval-harness/configs")
    write(tmp_path, {PurePosixPath(name).name: real_releases.read(pin, name) for name in names})
    refusals = []
    for path in tmp_path.glob("*.*"):
        try:
            found = read(pin, path)
        except SeriesError as error:
            refusals.append(str(error))
            continue
        assert found
        for file in found:
            stated = yaml.safe_load(file.path.read_text())
            values = [metric["value"] for task in stated["tasks"] for metric in task["metrics"]]
            assert [expected.value for expected in file.expected] == values
            assert (file.model, file.dataset.limit) == (stated["model_name"], stated["limit"])
            assert file.dataset.options["num_fewshot"] == stated["num_fewshot"]
    assert (len(names), len(refusals)) == (count, refused)
    assert all(
        re.search("has (backend: vllm-vlm|attention_backend)", refusal) for refusal in refusals
    )


@pytest.mark.parametrize(
    ("pin", "more", "met", "missed"),
    [
        (OLD, "", [0.477, 0.526], [0.476, 0.527]),
        (NEW, "", [0.46, 1], [0.459]),
        (NEW, "rtol: 0.02\n", [0.49, 1], [0.489]),
    ],
)
def test_the_tolerance_is_that_of_the_releases_own_test(one, pin, more, met, missed):
    (expected,) = one(pin, FILE + more).expected
    assert all(map(expected.is_met_by, met)) and not any(map(expected.is_met_by, missed))


def test_the_servers_options_have_the_releases_own_defaults(one):
    assert one(OLD, FILE).server_args == []
    assert one(OLD, FILE + "trust_remote_code: true\n").server_args == ["--trust-remote-code"]
    usual = ["--max-model-len=4096", "--kv-cache-dtype=auto", "--enforce-eager"]
    assert one(NEW, FILE).server_args == [*usual, "--allow-deprecated-quantization"]
    found = one(NEW, FILE + "enforce_eager: false\nhf_overrides: {a: null}\nenv_vars: {B: 1}\n")
    assert {"--no-enforce-eager", '--hf-overrides={"a": null}'} < set(found.server_args)
    assert found.variables == {"B": "1"}


def test_each_flag_that_a_file_can_set_is_one_of_the_releases(one):
    keys = "moe_backend: x\ntokenizer_mode: x\nhf_overrides: {}\ntrust_remote_code: true\n"
    source = real_releases.read(NEW, "vllm/engine/arg_utils.py").decode()
    for word in one(NEW, FILE + keys).server_args:
        assert f'"{word.partition("=")[0]}"' in source


@pytest.mark.parametrize(
    ("pin", "text", "reason"),
    [
        (OLD, FILE + "rtol: 0.2\n", "has rtol, which this release's .* does not read"),
        (NEW, FILE + "num_fewshots: 2\n", "has num_fewshots"),
        (NEW, FILE.replace("    value", "    rtol: 1\n    value"), "unknown field `rtol`"),
        (NEW, FILE.replace("limit: 250\n", ""), "missing required field `limit`"),
        (NEW, FILE.replace("0.5", "high"), r"metrics\[0\].value"),
        (NEW, FILE.replace("250", "0"), "limit"),
        (NEW, "- a list\n", "must hold keys"),
        (NEW, "a: [\n", "is not YAML"),
    ],
)
def test_a_bad_file_is_refused_with_the_key(one, pin, text, reason):
    with pytest.raises(SeriesError, match=reason):
        one(pin, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_and_its_files_as_people_save_them(one, tmp_path, encoding):
    clean = one(NEW, FILE)
    listing = "# Small ones\r\n\r\n  one.yaml  \r\n"
    saved = FILE.replace("\n", "\r\n")
    write(tmp_path, {"one.yaml": saved.encode(encoding), "all.txt": listing.encode(encoding)})
    assert read(NEW, tmp_path / "all.txt") == [clean]
    write(tmp_path, {"all.txt": "one.yaml\ntwo.yaml\n"})
    with pytest.raises(SeriesError, match=r"two\.yaml, which does not exist"):
        read(NEW, tmp_path / "all.txt")


@BOTH
def test_the_pin_declares_each_model_that_upstreams_gpu_tests_name(pin):
    for test in pin.config.unit.gpu:
        source = real_releases.read(pin, test.partition("::")[0]).decode()
        named = set(re.findall(r'["=]([A-Za-z][\w-]+/[\w.-]*[\d_-][\w.-]*)"', source))
        needs = pin.config.unit.needs.get(test)
        assert named <= set(needs.downloads if needs else ()), test
