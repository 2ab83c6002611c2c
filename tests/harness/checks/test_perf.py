"""The step for speed and memory. No test here is timed: costs are recorded, or made up."""

import json
import random
from pathlib import Path

import pytest

import vllm_series
from vllm_series.checks import pipeline
from vllm_series.checks.speed import limits, measures, stats, step
from vllm_series.checks.speed.benchmark import Benchmark
from vllm_series.checks.speed.configs import ServerConfig
from vllm_series.checks.speed.limits import Limit
from vllm_series.checks.speed.trial import Trial
from vllm_series.engine.report.results import overall
from vllm_series.pins.perf import AcceptedCost, Gain

# Both servers ran the same code, on a quiet machine and beside a busy process.
RECORDED = {
    path.stem: json.loads(path.read_text())["costs"]
    for path in sorted(Path(__file__).with_name("recorded").glob("rounds-*.json"))
}
TIME, SIZE = measures.START_UP, measures.PEAK_MEMORY
STREAMS = measures.THROUGHPUT.of("streams")


def scaled(starts, factor):
    return [[(old, new * factor) for old, new in rounds] for rounds in starts]


def resampled(starts, rng):
    """Another run of the same code: rounds are drawn again, and either server may come first."""
    return [
        [rng.sample(pair, 2) for pair in rng.choices(rounds, k=len(rounds))] for rounds in starts
    ]


def verdicts(costs, factor=1, rng=None):
    return {
        name: stats.estimate(
            scaled(resampled(starts, rng) if rng else starts, factor), len(costs)
        ).verdict(1.05)
        for name, starts in costs.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("run", RECORDED)
def test_identical_code_rarely_fails(run):
    rng = random.Random(run)
    assert "failed" not in verdicts(RECORDED[run]).values()
    assert sum("failed" in verdicts(RECORDED[run], rng=rng).values() for _ in range(100)) <= 5


@pytest.mark.parametrize("run", RECORDED)
def test_a_tenth_more_passes_in_no_measure(run):
    assert "passed" not in verdicts(RECORDED[run], 1.1).values()


def test_on_a_quiet_machine_identical_code_passes_and_a_tenth_more_fails():
    costs = RECORDED["rounds-quiet"]
    assert set(verdicts(costs).values()) == {"passed"}
    assert verdicts(costs, 1.1)["cheap chat: mean TPOT"] == "failed"


def test_one_start_decides_nothing():
    assert stats.estimate([[(1, 1)] * 99] * 2, 1).verdict(1.05) == "passed"
    assert stats.estimate([[(1, 1)] * 99], 1).verdict(1.05) == "inconclusive"
    assert stats.estimate([[(1, 9)] * 99], 1).verdict(1.05) == "inconclusive"


def test_starts_that_disagree_are_no_pass_however_steady_their_rounds():
    assert stats.estimate([[(1, 0.9)] * 99, [(1, 1.1)] * 99], 1).verdict(1.05) == "inconclusive"


def test_a_cost_that_only_some_requests_pay_counts():
    rounds = [(1, 1)] * 900 + [(1, 4)] * 100
    assert stats.estimate([rounds, rounds], 1).verdict(1.05) == "failed"


def test_more_measures_need_more_evidence_for_a_failure():
    starts = [[(1, 1.06), (1, 1.1)] * 3] * 2
    assert stats.estimate(starts, 1).verdict(1.065) == "failed"
    assert stats.estimate(starts, 100).verdict(1.065) == "inconclusive"


class Track:
    """Two configs of one measure each. A start takes ten seconds of a clock that is made up."""

    def __init__(self, time, size):
        self.ratios = {TIME: time, SIZE: size}
        self.visits = []
        self.benchmark = Benchmark(dict.fromkeys(self.ratios, Limit(1.05)))

    def trial(self, config, wanted, number):
        self.visits.append(f"{config.name}{number}")
        return {m: [(1, ratio) for ratio in self.ratios[m]] for m in wanted}

    def measure(self, seconds):
        configs = [
            ServerConfig("a", Path(), [], [], [TIME]),
            ServerConfig("b", Path(), [], [], [SIZE]),
        ]
        self.benchmark.measure(configs, self.trial, seconds, lambda: 10 * len(self.visits))
        return [self.benchmark.verdict(measure) for measure in self.ratios]


SAME, DEARER, NOISY = [1, 1], [2, 2], [0.2, 1.8]


@pytest.mark.parametrize(
    ("time", "size", "seconds", "expected", "visits"),
    [
        (SAME, SAME, 1000, ["passed", "passed"], "a1 b1 a2 b2"),
        (SAME, SAME, 1, ["passed", "passed"], "a1 b1 a2 b2"),
        (DEARER, SAME, 1000, ["failed", "inconclusive"], "a1 b1 a2"),
        (SAME, NOISY, 65, ["passed", "inconclusive"], "a1 b1 a2 b2 b3 b4"),
    ],
)
def test_it_stops_as_soon_as_it_knows_or_the_time_is_up(time, size, seconds, expected, visits):
    track = Track(time, size)
    assert track.measure(seconds) == expected
    assert track.visits == visits.split()


@pytest.mark.parametrize(
    ("measure", "declared", "cost"),
    [
        (TIME, Gain(measures=["other"], at_least=0.2), 1.05),
        (TIME, Gain(measures=["start-up *"], at_least=0.2), 0.8),
        (STREAMS, Gain(measures=["streams: *"], at_least=0.25), 0.8),
        (TIME, AcceptedCost(measures=["*"], at_most=0.3, why="it warms up"), 1.3),
    ],
)
def test_a_declaration_takes_the_place_of_the_margin(measure, declared, cost):
    assert limits.of(measure, 0.05, [declared]).cost == pytest.approx(cost)


@pytest.fixture
def replayed(serving, monkeypatch):
    """Runs `perf` with no server. A tree costs what its file vllm/cost.py says."""

    def costs(trial, *sides):
        files = [Path(side.runtime.tree, "vllm/cost.py") for side in sides]
        pair = tuple(float(file.read_text()) if file.exists() else 1.0 for file in files)
        return {m: [pair if "TTFT" in m.name else (1, 1)] * 4 for m in trial.wanted}

    monkeypatch.setattr(Trial, "side_by_side", costs)
    monkeypatch.setattr(Trial, "one_by_one", costs)
    return lambda **options: pipeline.compare_speed(serving.project, vllm_series.Options(**options))


def test_the_first_patch_that_costs_is_named(serving, replayed):
    serving.commit("Describe it", {"docs/guide.md": "More.\n"})
    assert replayed().passed
    serving.commit("Slow the first token", {"vllm/cost.py": "1.1\n"})
    serving.commit("Describe it again", {"docs/guide.md": "Still more.\n"})
    report = replayed(bisect=True)
    found = report.steps[-1].speed
    assert not report.passed and found.suspects == [2]
    assert [m.name for m in found.measures if m.verdict == "failed"] == ["cheap chat: mean TTFT"]
    page = (serving.work / "report/report.html").read_text()
    assert "The cost first shows at patch 2" in page and 'class="interval"' in page
    assert serving.junit_failures() == {"speed and memory"}


GAIN = '[[perf.gains]]\npatch = "lower-the-limit"\nmeasures = ["*TTFT"]\nat_least = 0.2\n'


def test_a_declared_gain_must_be_shown_and_is_quoted_by_pr(serving, replayed):
    def description():
        serving.ok("pr", "--patch=1")
        return (serving.work / "pr/lower-the-limit/PR.md").read_text()

    serving.configure(GAIN)
    assert "the series has no patch lower-the-limit" in replayed().steps[-1].speed.notes[0]
    serving.change_limit()
    assert not replayed().passed
    serving.commit("Speed it up", {"vllm/cost.py": "0.5\n"})
    assert "was not measured on this series" in description()
    assert replayed().passed
    assert "passed: chat: mean TTFT: 1 ms unpatched, 0.5 ms patched" in description()


def test_a_gain_in_a_measure_that_does_not_exist_is_refused(serving):
    serving.configure(GAIN.replace("*TTFT", "*TFTT"))
    output = serving.refused("perf")
    assert "'*TFTT', which is no measure" in output and "chat: mean TTFT" in output


@pytest.mark.parametrize("option", ["--margin=5", "--margin=nan", "--seconds=0"])
def test_a_value_out_of_range_is_refused(serving, option):
    assert "must be between 0 and" in serving.refused("perf", option, status=2)


def test_servers_that_do_different_work_are_not_compared(serving):
    serving.plant('range(request.get("max_tokens", 16))', "range(1)")
    assert "the servers did different work" in serving.refused("perf", "--seconds=1")


def test_the_code_that_is_timed_does_not_record_its_lines(serving):
    asked = 'range(request.get("max_tokens", 16))'
    serving.plant(asked, f'(range(1) if "__series_hits__" in globals() else {asked})')
    child = serving.start("perf", "--seconds=1", "--json", stderr=None)
    assert json.loads(child.communicate()[0])["measures"], "both servers did the same work"


def test_a_leak_fails_and_the_json_says_where(serving):
    serving.plant("def reply(request, chat):\n", "KEPT = []\n\n\ndef reply(request, chat):\n")
    serving.plant("    tokens = list(", '    KEPT.append(b"x" * 2**18)\n    tokens = list(')
    child = serving.start("perf", "--seconds=1", "--json", stderr=None)
    found = json.loads(child.communicate()[0])
    assert child.returncode == 1 and (found["format"], found["verdict"]) == (1, "failed")
    [growth] = [m for m in found["measures"] if m["name"] == measures.GROWTH.name]
    assert growth["verdict"] == "failed" and growth["patched"] > growth["unpatched"] + 200


@pytest.mark.parametrize(("loss", "expected"), [(1, "passed"), (1.2, "failed")])
def test_one_card_gets_enough_starts_to_decide(loss, expected):
    """There, each start gives one pair, and two took 260 s. Starts differ by 1%."""
    rng = random.Random(0)
    measured = [measures.TTFT.of(str(number)) for number in range(15)]
    config = ServerConfig("model", Path(), [], [], measured)

    def verdict():
        starts = []

        def trial(_config, wanted, number):
            starts.append(number)
            costs = {m: rng.gauss(loss if m is measured[0] else 1, 0.01) for m in wanted}
            return {m: [(rng.gauss(1, 0.01), cost)] for m, cost in costs.items()}

        benchmark = Benchmark(dict.fromkeys(measured, Limit(1 + step.MARGIN)))
        benchmark.measure([config], trial, step.SECONDS, lambda: 130 * len(starts))
        return overall(map(benchmark.verdict, measured))

    assert [verdict() for _ in range(20)].count(expected) >= 18
