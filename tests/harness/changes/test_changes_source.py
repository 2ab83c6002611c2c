"""`changes --quick` reads two releases' sources."""

import json

import pytest

from world import GENERATED, LIMITS, RELEASE, World, commit, git, make_sdist, upstream_clone

PROTOCOL = """from pydantic import BaseModel


class Usage(BaseModel):
    tokens: int = 0


class ChatRequest(BaseModel):
    best_of: int = 1
    top_k: int = -1


class ChatResponse(BaseModel):
    usage: Usage
"""
ROUTER = """from vllm.entrypoints.protocol import ChatRequest


@router.post("/v1/chat")
async def chat(request: ChatRequest): ...


@router.get("/ping")
async def ping(): ...
"""
FLAGS = """def add(parser):
    parser.add_argument("--swap-space", default=4)
    parser.add_argument("--dtype", default="auto", choices=["auto", "half"])
"""
OLD = {
    "vllm/entrypoints/protocol.py": PROTOCOL,
    "vllm/entrypoints/router.py": ROUTER,
    "vllm/engine/arg_utils.py": FLAGS,
    "vllm/envs.py": 'environment_variables: dict = {"VLLM_A": lambda: os.getenv("VLLM_A", "0")}\n',
    "vllm/metrics.py": 'NAME = "vllm:tokens_total"\nOPERATOR = "vllm::attention"\n',
}


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "project", RELEASE | GENERATED | OLD)


def edited(*edits):
    files = dict(OLD)
    for old, new in edits:
        (name,) = [name for name in files if old in files[name]]
        files[name] = files[name].replace(old, new)
    return files


def changes(world, files, *options):
    kept = {name: text for name, text in (RELEASE | GENERATED | files).items() if text is not None}
    to = make_sdist(world.root / "vllm-2.0.tar.gz", kept)
    status, _ = world.run("changes", "--to", to, "--quick", *options)
    found = json.loads((world.work / "changes/changes.json").read_text())
    assert (found["format"], found["from"], found["to"]) == (1, "1.0", "2.0")
    return status, found["changes"]


def brief(found):
    return [(one["kind"], one["name"], one["change"]) for one in found]


def test_each_kind_is_reported_with_what_breaks_a_client_first(world):
    files = edited(
        ('"/ping"', '"/health"'),
        ("    best_of: int = 1\n", ""),
        ("top_k: int = -1", "top_k: int = 0"),
        ("    tokens: int = 0", "    count: int = 0"),
        ("default=4", "default=0"),
        ('"0")', '"1")'),
        ("vllm:tokens", "vllm:output_tokens"),
    )
    status, found = changes(world, files)
    assert status == 1
    assert [one for one in brief(found) if one[2] != "added"] == [
        ("route", "GET /ping", "removed"),
        ("field", "ChatRequest.best_of", "removed"),
        ("field", "ChatResponse.usage.tokens", "removed"),
        ("field", "ChatRequest.top_k", "changed"),
        ("flag", "--swap-space", "changed"),
        ("variable", "VLLM_A", "changed"),
        ("metric", "vllm:tokens", "removed"),
    ]


def test_what_only_moved_is_no_change(world):
    files = edited(("entrypoints.protocol", "entrypoints.chat.types"), ("::attention", "::other"))
    for old, new in (("protocol", "chat/types"), ("router", "chat/api")):
        files[f"vllm/entrypoints/{new}.py"] = files.pop(f"vllm/entrypoints/{old}.py")
    assert changes(world, files) == (0, [])


def test_a_flag_that_the_parser_rewrites_is_not_removed(world):
    files = edited(('"--swap-space"', '"--swap"'))
    assert changes(world, files)[0] == 1
    files["vllm/parser.py"] = 'def rewrite(arg):\n    return arg == "--swap-space"\n'
    assert changes(world, files)[0] == 0


def test_something_new_is_listed_and_is_no_failure(world):
    status, found = changes(world, edited(("    top_k:", "    seed: int = 0\n    top_k:")))
    assert (status, brief(found)) == (0, [("field", "ChatRequest.seed", "added")])


def test_the_users_own_flags_lead_and_stay_text_in_the_page(world):
    files = edited(('"/ping"', '"/<script>"'), (', "half"', ""))
    first = changes(world, files, "--args", "--dtype half --api-key hunter2")[1][0]
    assert first["name"] == "--dtype" and "refuses your half" in first["detail"]
    page = (world.work / "changes/changes.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page and "hunter2" not in page


def test_changes_near_a_patch_name_it(world):
    world.ok("apply")
    world.commit("Other", {"other": "x\n"})
    world.change_limit()
    caller = "from vllm.limits import chat_limit\n\n\ndef retry():\n    return chat_limit()\n"
    files = OLD | {"vllm/limits.py": LIMITS.replace("first = 1", "first = 2"), "vllm/r.py": caller}
    status, found = changes(world, files)
    assert status == 0 and {one["name"]: one["patches"] for one in found} == {
        "vllm/limits.py: chat_limit": [2],
        "vllm/r.py: retry": [2],
    }


def test_bisect_names_the_first_commit_of_a_clone(world, tmp_path):
    clone = upstream_clone(tmp_path / "clone", **OLD)
    git(clone, "tag", "v1.0")
    for number in range(5):
        files = edited(("    best_of: int = 1\n", "")) if number == 3 else {}
        commit(clone, f"Change {number}", files | {"count": str(number)})
    output = world.refused("changes", "--to", clone, "--quick", "--bisect")
    assert "Change 3" in output.partition("First in")[2].partition("\n")[0]
