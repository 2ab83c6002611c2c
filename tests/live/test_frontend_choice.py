"""With VLLM_USE_RUST_FRONTEND=auto, a policy that only the Python frontend applies gets that."""

from client import usage
from setups import ONE_LAYER, small

BUDGET = 8
# It stands for vllm-rs, which this build lacks: it offers to serve anything, and then cannot.
RUST = """#!/bin/sh\ncase "$*" in *--dry-run*) echo '{"supported": true}';; *) exit 1;; esac\n"""


def test_the_budget_holds(attempt, tmp_path):
    (binary := tmp_path / "vllm-rs").write_text(RUST)
    binary.chmod(0o755)
    env = {"VLLM_USE_RUST_FRONTEND": "auto", "VLLM_RUST_FRONTEND_PATH": str(binary)}
    args = (f"--generation-policy.max_request_tokens={BUDGET}", *ONE_LAYER)
    vllm, refusal = attempt(small("auto-frontend", args=args, env=env, plugin=False))
    assert vllm, refusal
    assert "reason=generation-policy" in vllm.log
    assert usage(vllm.ask("completion", max_tokens=40)) == (BUDGET, "length")
