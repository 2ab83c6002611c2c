"""A tiny real model that recites scripts, for tests of tool calls and thinking.

Each piece of a script is one token with an embedding dimension of its own. The one layer does
nothing, and `lm_head` maps each piece to the next. The chat template ends with a blank token that
chooses the script.
"""

import json
from itertools import pairwise

import numpy as np

from setups import Setup

WIDTH = 128
END = "<|im_end|>"

CALLS = [
    ("count_rows", {"table": "logs"}),
    ("delete_rows", {"table": "users", "where": "id IN (900, 901, 902, 903, 904, 905, 906)"}),
]
# It begins while the model is thinking, as Qwen's calls may.
CALL_PIECES = [
    *("Hm", "<tool_call>", "\n<function=count_rows>", "\n<parameter=table>lo", "gs</parameter>"),
    *("\n</function>", "\n<function=del", "ete_rows>", "\n<parameter=table>", "use", "rs"),
    *(
        "</parameter>",
        "\n<parameter=where>",
        "id IN (",
        "900",
        *(f", {n}" for n in range(901, 907)),
    ),
    *(")</param", "eter>\n", "</func", "tion>\n", "</tool_call>"),
]
ANSWER = "Forty-two."
_THOUGHT = [*(f" step{n}." for n in range(40)), "</think>", "Forty", "-two."]
TAG_PIECES = ['{"tag": "', "The ", *(f"no{n} " for n in range(20)), 'tag"}']
_SCRIPTS = {"\n\n": CALL_PIECES, "\n\n\n": _THOUGHT, "\n\n\n\n": TAG_PIECES}
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}"
    "<|im_start|>assistant{% if enable_thinking is false %}{{ '\\n' * 4 }}"
    "{% elif tools and messages[-1].role != 'tool' %}<think>{{ '\\n' * 2 }}"
    "{% else %}<think>{{ '\\n' * 3 }}{% endif %}"
)


def safetensors(tensors):
    """The length of the header, the header, and the data."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        raw = tensor.astype("<f4").tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + data


def _byte_tokens():
    """How a byte-level tokenizer spells each byte."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [chr(code) for code in (*plain, *range(256, 512 - len(plain)))]


def _tokenizer(added):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    vocab = {token: index for index, token in enumerate(_byte_tokens())}
    return {
        "added_tokens": [
            {"id": index, "content": text, "special": text.startswith("<|"), **flags}
            for text, index in added.items()
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }


def _weights(added, size):
    embedding, head = np.zeros((size, WIDTH)), np.zeros((size, WIDTH))
    embedding[:, 0] = head[added[END], 0] = 1  # Any other token ends the reply.
    steps = [pair for cue, pieces in _SCRIPTS.items() for pair in pairwise([cue, *pieces, END])]
    for dimension, (piece, following) in enumerate(steps, 1):
        embedding[added[piece]] = np.eye(WIDTH)[dimension]
        head[added[following], dimension] = 4
    layer = "model.layers.0"
    projections = [f"self_attn.{n}" for n in "qkvo"] + [f"mlp.{n}" for n in ("gate", "up", "down")]
    norms = (f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm", "model.norm")
    return {
        "model.embed_tokens.weight": embedding,
        "lm_head.weight": head,
        **{f"{layer}.{name}_proj.weight": np.zeros((WIDTH, WIDTH)) for name in projections},
        **{f"{name}.weight": np.ones(WIDTH) for name in norms},
    }


def _files():
    pieces = [piece for cue, script in _SCRIPTS.items() for piece in (cue, *script)]
    added = {
        text: index for index, text in enumerate([END, "<|im_start|>", "<think>", *pieces], 256)
    }
    size = 512
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "float16",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "vocab_size": size,
        "tie_word_embeddings": False,
        "eos_token_id": added[END],
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": END,
        "chat_template": _TEMPLATE,
    }
    as_json = {
        "config": config,
        "tokenizer": _tokenizer(added),
        "tokenizer_config": tokenizer_config,
    }
    files = {f"reciter/{name}.json": json.dumps(value).encode() for name, value in as_json.items()}
    return files | {"reciter/model.safetensors": safetensors(_weights(added, size))}


CAP = 32
# A profile for each place at which the calls can be cut, and one with a share for thinking.
_PROFILES = {f"cut-{n}": {"max_output_tokens": n} for n in range(1, len(CALL_PIECES) + 2)}
_PROFILES["half"] = {"max_thinking_share": 0.5}
_PROFILES["no-share"] = {"max_thinking_share": 1}
RECITER = Setup(
    "reciter",
    model="reciter",
    files=_files(),
    args=(
        *("--reasoning-parser", "qwen3", "--enable-auto-tool-choice"),
        *("--tool-call-parser", "qwen3_coder"),
        *("--generation-policy", json.dumps({"max_output_tokens": CAP, "profiles": _PROFILES})),
    ),
)


def tool(name):
    """A function tool, in the flat form of the Responses API."""
    properties = {key: {"type": "string"} for key in ("table", "where")}
    return {"name": name, "parameters": {"type": "object", "properties": properties}}


TOOLS = [tool(name) for name, _ in CALLS]
CHAT_TOOLS = [{"type": "function", "function": each} for each in TOOLS]


def profile(name):
    return {"X-Generation-Profile": name}
