"""The files in upstream's tests/evals/gsm8k/configs/."""

import json
import re

import pytest
import yaml

import real_releases
from serving_world import SERVING_RELEASE, ServingWorld
from vllm_series.checks.accuracy import gsm8k, gsm8k_config, upstream_config
from vllm_series.series.checkout import base
from vllm_series.system.errors import SeriesError
from world import write

FOLDER = "tests/evals/gsm8k/configs"
CANNOT_HONOUR = "min_acceptance_length|expect_prefix_cache_hits|startup_rpc_checks"
TEST = """
keys = eval_config["model_name"], eval_config["accuracy_threshold"], eval_config["num_questions"]
more = eval_config["num_fewshot"], eval_config.get("server_args")
tolerance = eval_config.get("tolerance", 0.08)
server_args.append("--for-every-file")
"""
FILE = """model_name: {model}
accuracy_threshold: {threshold}
num_questions: 8
num_fewshot: 1
server_args: --max-model-len 900
"""


@pytest.mark.slow
@pytest.mark.usefixtures("real_downloads")
@pytest.mark.parametrize("pin", real_releases.SHIPPED[1:], ids=lambda pin: pin.name)
def test_every_file_of_a_shipped_release_is_read_or_refused_by_name(pin, tmp_path):
    names = real_releases.names_in(pin, FOLDER)
    write(tmp_path, base.repository(pin).read_all(base.TAG, names))
    read = 0
    for path in (tmp_path / name for name in names):
        try:
            found = upstream_config.read(path, pin)
        except SeriesError as error:
            is_all_comments = not re.search("(?m)^[^#\n]", path.read_text())
            assert is_all_comments or re.search(
                f"has ({CANNOT_HONOUR}).*cannot honour|does not exist", str(error)
            )
            continue
        read += 1
        for file in found:
            stated = yaml.safe_load(file.path.read_text())
            (expected,) = file.expected
            least = stated["accuracy_threshold"] - stated.get("tolerance", 0.08)
            assert expected.is_met_by(least) and not expected.is_met_by(least - 0.001)
            assert (file.model, file.dataset.limit) == (
                stated["model_name"],
                stated["num_questions"],
            )
            assert file.dataset.as_chat or "Question" in file.dataset.fields["stop"]
    assert read > 0.8 * len(names) > 100


@pytest.mark.parametrize(
    ("text", "number"),
    [("so 3 and 1,200.", "1200"), ("#### 7", "7"), ("2.50", "50"), ("1.05", None), ("no", None)],
)
def test_the_answer_is_the_last_number(text, number):
    assert gsm8k.last_number(text) == number


def test_a_file_is_scored_on_local_data_against_its_threshold(tmp_path, eval_lock):
    script = 'call_vllm_api(stop=["Question"])\n'
    server = SERVING_RELEASE["vllm/server.py"].replace(
        'text = "".join(token for token, _ in tokens)',
        'text = " 4" if "Question" in request.get("stop", ()) else "".join(t for t, _ in tokens)',
    )
    files = {gsm8k_config.TEST: TEST, gsm8k_config.SCRIPT: script, "vllm/server.py": server}
    world = ServingWorld(tmp_path / "a project", eval_lock, SERVING_RELEASE | files)
    rows = [{"question": f"Q{n}?", "answer": f"#### {4 + n % 2}"} for n in range(20)]
    data = "".join(json.dumps(row) + "\n" for row in rows)
    write(tmp_path, {"data/gsm8k/test.jsonl": data, "data/gsm8k/train.jsonl": data})

    def gate(threshold):
        write(tmp_path, {"one.yaml": FILE.format(model=world.model, threshold=threshold)})
        write(tmp_path, {"all.yaml": "common: [one.yaml]\nrocm: [absent.yaml]\n"})
        return world.gate(config=tmp_path / "all.yaml", data=tmp_path / "data", limit=None)

    assert gate(0.55).status == "passed"
    log = (world.work / "report/logs/accuracy/patched/server.log").read_text()
    assert "--max-model-len 900 --for-every-file" in log
    step = gate(0.6)
    assert step.status == "failed" and step.accuracy.claims[-1].reason.startswith("0.500; expected")
