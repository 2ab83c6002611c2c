"""Comparing replies over the API, on a stand-in whose replies a patch can spoil."""

from pathlib import Path

import pytest

from serving_world import SERVING_RELEASE, ServingWorld
from vllm_series.checks import pipeline
from vllm_series.checks.options import Options
from vllm_series.checks.replies import replies, servers
from vllm_series.checks.replies import step as api
from vllm_series.engine.report.results import failures

SERVER = (Path(__file__).parents[1] / "stand_in/api_server.py").read_text()
DECLARED = """
[[gate.api_differs]]
probes = ["*: error: *"]
at = ["error/message"]
why = "it words its errors better"
"""


def world_with(server, tmp_path, eval_lock):
    files = SERVING_RELEASE | {"vllm/server.py": server}
    made = ServingWorld(tmp_path / "a project", eval_lock, files)
    made.ok("apply")
    made.commit("Harmless", {"docs/guide.md": "More\n"})
    return made


@pytest.fixture
def serving(tmp_path, eval_lock):
    return world_with(SERVER, tmp_path, eval_lock)


def compare(world):
    with pipeline.begin(world.project, Options()) as listing:
        return listing.run([api.step(str(world.model), [])]).steps[-1]


def test_a_probe_passes_only_if_it_could_have_failed(serving):
    step = compare(serving)
    details = {case.id: case.detail for case in step.cases}
    assert step.status == "passed" and details["completions: stop string"] == ""
    assert "it shows nothing" in details["completions: stop string within a token"]
    assert details["min_p"] == "the release has no such route or field"


@pytest.mark.parametrize(
    ("old", "new", "probe"),
    [
        ('"text": held_back', '"text": ""', "text held back for a stop string"),
        ('request.get("seed", 0) + index', 'request.get("seed", 0)', "n"),
        ('"finish_reason": "stop"', '"finish_reason": "length"', "stop string"),
        ("self.send(400,", "self.send(500,", "error: a negative temperature"),
    ],
)
def test_a_one_line_mistake_fails_its_probe_and_names_its_patch(serving, old, new, probe):
    serving.plant(old, new, "Mistake")
    serving.commit("Later", {"docs/guide.md": "Still more\n"})
    blamed = {case.id: case.patch for case in failures(compare(serving).cases)}
    assert blamed[f"completions: {probe}"] == 2


def test_a_declared_difference_excuses_that_and_nothing_else(serving):
    serving.plant("that is out of range", "that is too low", "Reword")
    assert compare(serving).status == "failed"
    serving.configure(DECLARED)
    assert compare(serving).status == "passed"
    serving.plant("self.send(400,", "self.send(422,", "Another status")
    assert compare(serving).status == "failed"


def test_a_field_that_no_probe_tests_is_named(tmp_path, eval_lock):
    world = world_with(SERVER.replace('"stop"]', '"stop", "top_q"]'), tmp_path, eval_lock)
    details = {case.id: case.detail for case in compare(world).cases}
    assert details["completions.top_q"] == "no probe tests this request field"


def test_the_table_that_a_failure_prints_declares_it(serving):
    serving.plant("that is out of range", "that is too low", "Reword")
    serving.configure("\n" + compare(serving).detail.partition("\n\n")[2])
    assert compare(serving).status == "passed"


def test_an_id_may_differ_and_must_keep_its_form():
    def differ(one, other):
        return replies.differing(*(replies.flatten(200, x, with_cache=False) for x in (one, other)))

    assert not differ({"id": "cmpl-1a", "created": 1}, {"id": "cmpl-2b", "created": 2})
    for other in ({}, {"id": ""}, {"id": None}, {"id": 7}, {"id": "2b"}):
        assert differ({"id": "cmpl-1a"}, other) == ["id"]


def test_a_model_too_large_for_float32_goes_without_that_alone(serving, monkeypatch):
    def dropped():
        return [c.id for c in compare(serving).cases if "does not serve with it" in c.detail]

    assert dropped() == []
    monkeypatch.setattr(servers, "_memory_of", lambda _: 1000)
    (serving.model / "model.safetensors").write_bytes(bytes(500))
    assert dropped() == ["float32"]
    assert len(list(serving.work.glob("report/logs/API-replies/unpatched-*.log"))) == 1


def test_the_probes_ask_a_card_for_exact_float32(tmp_path, eval_lock):
    """As with TF32, the reply is not the same twice unless Triton is told to be exact."""
    noisy = SERVER.replace("import json", "import json, os").replace(
        '"choices": choices}',
        '"choices": choices, "x": os.environ.get("TRITON_F32_DEFAULT") or random.random()}',
    )
    world = world_with(noisy, tmp_path, eval_lock)

    def outcome(step):
        return next(case.outcome for case in step.cases if case.id == "completions: stop string")

    assert outcome(compare(world)) == "skipped"
    with pipeline.begin(world.project, Options()) as listing:
        report = listing.run([api.step(str(world.model), [])], rehearsal=True)
    assert outcome(report.steps[-1]) == "passed"


def test_a_probe_that_kills_the_release_is_skipped_and_the_rest_are_compared(tmp_path, eval_lock):
    dying = SERVER.replace("import json", "import json, os").replace(
        '        if self.path == "/tokenize":',
        '        if request.get("temperature", 0) < 0:\n            os._exit(1)\n'
        '        if self.path == "/tokenize":',
    )
    world = world_with(dying, tmp_path, eval_lock)
    step = compare(world)
    details = {case.id: case.detail for case in step.cases}
    assert step.status == "passed"
    assert "own engine dies" in details["completions: error: a negative temperature"]
    assert "requests in one batch" not in details
    world.plant('"finish_reason": "stop"', '"finish_reason": "length"', "Mistake")
    assert compare(world).status == "failed"


def test_a_reply_that_depends_on_its_batch_on_the_release_too_blames_no_patch(tmp_path, eval_lock):
    """The first time that a server gets the probe is in a batch. The second time, it is alone."""
    by_batch = SERVER.replace("import json", "import itertools, json").replace(
        "def choice(request, index):\n",
        "SEEN = itertools.count(0)\n\n\ndef choice(request, index):\n"
        "    if request.get('n', 1) > 1 and not request.get('stream') and index == 1:\n"
        "        index += next(SEEN)\n",
    )
    world = world_with(by_batch, tmp_path, eval_lock)
    world.plant("itertools.count(0)", "itertools.count(1)", "Change the order of the batch")
    step = compare(world)
    assert step.status == "passed"
    assert "own replies to it differ" in {c.id: c.detail for c in step.cases}["completions: n"]
