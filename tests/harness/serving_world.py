"""A project whose stand-in vLLM really serves and is really scored, so that `check` can pass."""

import base64
import hashlib
import json
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import vllm_series
from vllm_series.checks import pipeline
from vllm_series.checks.accuracy import upstream_config
from world import GENERATED, RELEASE, World, write

_STAND_IN = Path(__file__).with_name("stand_in")
SERVER = (_STAND_IN / "server.py").read_text()
LIVE_TEST = (_STAND_IN / "live_limit.py").read_text()
# It reads a file of thresholds as a release's own accuracy test might.
ACCURACY_TEST = """
DEFAULT_RTOL = 0.1
keys = eval_config["model_name"], eval_config["tasks"], eval_config["limit"]
more = eval_config["num_fewshot"], eval_config.get("max_model_len", 999)
variables = eval_config.get("env_vars")
"""
SERVING_RELEASE = {
    **RELEASE,
    **GENERATED,
    "pyproject.toml": '[project.scripts]\nvllm = "vllm.server:main"\n',
    "vllm/server.py": SERVER,
    "vllm/engine/arg_utils.py": 'FLAGS = ["--logprobs-mode"]\n',
    upstream_config.TEST: ACCURACY_TEST,
}
SETTINGS = """
[environments.eval]

[unit]
upstream = ["tests/test_old.py"]

[live]
cases = ["test_limit.py"]
"""
CUDA = '\n[backends.gpu]\nrecipe = "cuda-wheel"\nenvironment = "cpu"\nmin_driver = 525\n'
# As the shipped pins say it: the series makes the model's file the default.
DECLARED = """
[gate]
if_series_mentions = "DEFAULT_SOURCE"
args = ["--generation-config", "auto"]
repetition_penalty = 1.1

[[gate.compare]]
name = "with the default"
unpatched = ["--generation-config", "auto"]
expect = ["same", "no harm"]
patch = "use-the-models-defaults"

[[gate.compare]]
name = "with the penalty"
expect = ["drop"]
patch = "use-the-models-defaults"
"""


def _record_hash(text):
    return (
        "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()[:-1]
    )


def make_wheel(path, files):
    """Write a wheel whose bytes are always the same, and return its sha256."""
    name, version = path.name.split("-")[:2]
    info = f"{name}-{version}.dist-info"
    files = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **files,
    }
    rows = [f"{name},{_record_hash(text)},{len(text.encode())}\n" for name, text in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"])
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def lm_eval_lock(folder):
    wheel = folder / "lm_eval-0.1-py3-none-any.whl"
    others = ("tasks/__init__", "loggers", "utils", "models/openai_completions")
    modules = [*(f"lm_eval/{name}.py" for name in others), "requests.py"]
    files = dict.fromkeys(modules, "from lm_eval import *\n")
    files["lm_eval/__init__.py"] = (_STAND_IN / "lm_eval_api.py").read_text()
    digest = make_wheel(wheel, files | {"datasets.py": "load_dataset = None\n"})
    return f"lm-eval @ {wheel.as_uri()} --hash=sha256:{digest}\n"


class ServingWorld(World):
    def __init__(self, root, eval_lock, files=SERVING_RELEASE):
        super().__init__(root, files)
        self.model = root / "model"
        write(self.model, {"config.json": "{}", "generation_config.json": "{}"})
        self.replace(self.toml, "format = 2", f'format = 2\nmodel = "{self.model}"')
        self.configure(SETTINGS)
        write(self.pin, {"eval.lock": eval_lock})
        calibrated = f'format = 1\n[[calibrated]]\nmodel = "{self.model}"\ntask = "recall"\n'
        write(root, {"ci/thresholds.toml": calibrated})
        write(root, {"tests/live/test_limit.py": LIVE_TEST})

    def configure(self, text):
        self.toml.write_text(self.toml.read_text() + text)

    def add_cuda(self):
        """A CUDA backend that is not called `cuda`."""
        wheel = self.root / "vllm-1.0-cp38-abi3-manylinux1_x86_64.whl"
        digest = make_wheel(wheel, {"vllm/kernels.py": ""})
        source = f'filename = "{wheel.name}"\nsha256 = "{digest}"\npath = "{wheel}"\n'
        self.configure(f"\n[wheel]\n{source}{CUDA}")

    @property
    def project(self):
        return vllm_series.Project.open(self.root, "1.0")

    def plant(self, old, new, subject=None):
        """Change the stand-in's server, in a commit if there is a subject."""
        self.replace(self.checkout / "vllm/server.py", old, new)
        if subject:
            self.commit(subject, {})

    def use_the_models_defaults(self):
        self.configure(DECLARED)
        self.plant('DEFAULT_SOURCE = "vllm"', 'DEFAULT_SOURCE = "auto"', "Use the model's defaults")

    def check(self, **options):
        return vllm_series.check(self.project, **{"compare": False, "limit": 150, **options})

    def gate(self, **choices):
        """Run the gate alone, in this process, and return its step."""
        report = pipeline.evaluate(self.project, vllm_series.Options(**{"limit": 150, **choices}))
        assert report.passed == (report.steps[-1].status == "passed")
        return report.steps[-1]

    def report(self):
        return json.loads((self.work / "report/report.json").read_text())

    def steps(self):
        return {step["name"]: step for step in self.report()["steps"]}

    def junit_failures(self):
        cases = ElementTree.parse(self.work / "report/junit.xml").iter("testcase")
        return {case.get("classname") for case in cases if case.find("failure") is not None}
