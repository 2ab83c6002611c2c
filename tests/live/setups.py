"""The servers that the live tests share: a model's file, and what the operator adds to it."""

import json
from dataclasses import dataclass, field
from functools import partial

CONTEXT = 512
# Several tests fill the context, and reading a prompt is much of a CPU's work.
SMALL_CONTEXT = 160

# As Qwen2.5-Instruct ships them.
QWEN = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "repetition_penalty": 1.1}

# The model continues LETTERS with the alphabet, and these are the ids of " H", " J" and " Z".
LETTERS = "A B C D E F"
H, J, Z = 407, 530, 1777
END_OF_TURN = 2
# As a chat message it leaves about 40 tokens of the small context, so an unlimited reply ends soon.
LONG = "word " * (SMALL_CONTEXT - 72)
# Three stop ids, as Llama-3.1-Instruct has.
STOPS = {"eos_token_id": [END_OF_TURN, H, Z]}


@dataclass(frozen=True, eq=False)
class Setup:
    """`files` are written into the server's working folder, where `args` can name them."""

    name: str
    model_file: dict | bytes = field(default_factory=dict)
    args: tuple[str, ...] = ()
    files: dict[str, bytes] = field(default_factory=dict)
    model: str | None = None
    context: int = CONTEXT
    env: dict[str, str] = field(default_factory=dict)
    # Whether to run tool_server.py beside it, on loopback.
    tool_server: bool = False
    # Whether vLLM loads the plugins in plugin/.
    plugin: bool = True


small = partial(Setup, context=SMALL_CONTEXT)


def override(**values):
    return ("--override-generation-config", json.dumps(values))


def folder(**values):
    """The arguments and files of `--generation-config DIR`."""
    return {
        "args": ("--generation-config", "operator"),
        "files": {"operator/generation_config.json": json.dumps(values).encode()},
    }


AUTO = ("--generation-config", "auto")
CAP = 4
# Two limits for a model's file: one above 16, the default length of a completion, and one below.
MODEL_CAP = 18
LOW_MODEL_CAP = 4
# With this variable, plugin/platform_limit.py allows that many tokens in all to prompts near it.
PLATFORM_LIMIT = 55

PLAIN = small("plain", QWEN, AUTO)
NO_FLAGS = small("no-flags", {**QWEN, **STOPS, "max_new_tokens": MODEL_CAP})
_LOW_CAP_FILE = {**QWEN, **STOPS, "max_new_tokens": LOW_MODEL_CAP}
VLLM_DEFAULTS = small("vllm-defaults", _LOW_CAP_FILE, ("--generation-config", "vllm"))
CAPPED = small(
    "capped",
    {**QWEN, **STOPS},
    **folder(max_new_tokens=CAP, min_p=0.05),
    env={"SERIES_PLATFORM_LIMIT": str(PLATFORM_LIMIT)},
)
OVERRIDDEN = small(
    "overridden",
    _LOW_CAP_FILE,
    (
        *AUTO,
        *override(
            top_k=5,
            top_p=None,
            max_new_tokens=None,
            eos_token_id=[J],
            presence_penalty=0.5,
            frequency_penalty=0.25,
            temprature=0.1,
            do_sample=True,
        ),
    ),
)
FROM_YAML = small(
    "from-yaml",
    QWEN,
    ("--config", "server.yaml"),
    {
        "server.yaml": b"\xef\xbb\xbfgeneration-config: vllm\r\n"
        b"override-generation-config:\r\n  max_new_tokens: 8\r\n  top_k: 5\r\n  min_p: 5e-2\r\n"
    },
)
# For servers whose tests count tokens, whatever they say. It makes a step several times quicker.
ONE_LAYER = ("--load-format", "dummy", "--hf-overrides", json.dumps({"num_hidden_layers": 1}))
# CAPPED's limits on the one-layer model. With only five candidates, no reply ends by chance.
COUNTED = small(
    "counted",
    QWEN,
    (*CAPPED.args, *ONE_LAYER),
    folder(max_new_tokens=CAP, top_k=5)["files"],
    env=CAPPED.env,
)
POLICY_CAP = 8
REQUEST_CAP = 24
DEFAULT_LENGTH = 6
# The cap is only in the file, which later flags must add to and not replace.
POLICY = Setup(
    "policy",
    QWEN,
    (
        "--config=server.yaml",
        f"--generation-policy.max_request_tokens={REQUEST_CAP}",
        *("--generation-policy", json.dumps({"default_output_tokens": DEFAULT_LENGTH})),
        "--override-generation-config.temperature=0.5",
        *("--middleware", "own_route.middleware", *ONE_LAYER),
    ),
    {
        "server.yaml": b"generation-policy: {max_output_tokens: 8, locked: [top_k]}\n"
        b"override-generation-config: {top_k: 5}\n"
    },
)
OBSERVED = small(
    "observed",
    QWEN,
    (
        *override(max_new_tokens=POLICY_CAP),
        *("--generation-policy", json.dumps({"max_output_tokens": CAP, "over_limit": "observe"})),
        *("--middleware", "own_route.middleware", *ONE_LAYER),
    ),
)
# The model does not think. So its whole turn counts as thinking, until this text ends it.
END_OF_THINKING = " ZEBRA"
_THINKING = {"reasoning_start_str": "assistant", "reasoning_end_str": END_OF_THINKING}
_PROFILES = {"small": {"max_output_tokens": CAP}, "large": {"max_request_tokens": 64}}
PROFILED = small(
    "profiled",
    QWEN,
    (
        *("--reasoning-config", json.dumps(_THINKING)),
        *("--generation-policy", json.dumps({"max_output_tokens": 16, "profiles": _PROFILES})),
        "--generation-policy.profiles.thinker.max_thinking_share=0.25",
        *ONE_LAYER,
    ),
)
WHOLE_FLOATS = small("whole-floats", {"top_k": 0, "top_p": 95, "max_new_tokens": 8.0}, AUTO)
FROM_NOTEPAD = small(
    "from-notepad", b'\xef\xbb\xbf{\r\n"top_k": 50,\r\n"_note": "caf\xc3\xa9"\r\n}\r\n', AUTO
)
MALFORMED = small("malformed", b'{\n"temperature": 0.7\n"top_k": 5\n}\n', AUTO)
SPEECH_CAP = 4
SPEECH = Setup(
    "speech", args=override(max_new_tokens=SPEECH_CAP), model="openai/whisper-tiny", context=448
)
SPEECH_LOGGED = Setup(
    "speech-logged",
    args=("--enable-log-requests", "--generation-policy.max_output_tokens", str(SPEECH_CAP)),
    model=SPEECH.model,
    context=SPEECH.context,
)
# The model is too small to call a tool unaided, so each turn is constrained to it.
CALL = '<tool_call>{"name": "code_interpreter", "arguments": {"code": "1+1"}}</tool_call>'
TOOL_CAP = 80
TOOL_LOOP = Setup(
    "tool-loop",
    args=(
        *override(max_new_tokens=TOOL_CAP),
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes", *ONE_LAYER),
    ),
    context=1024,
    env={"VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT": "1"},
    tool_server=True,
)
