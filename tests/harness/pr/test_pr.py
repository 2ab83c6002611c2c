import shlex

import pytest

from vllm_series.checks.accuracy.result import Accuracy, AccuracyStep, Claim
from vllm_series.engine.report.results import Report
from vllm_series.pr import rules
from vllm_series.system import formats
from world import LIMIT_TEST, LIMITS, git, upstream_clone, write

PLACEHOLDER = ("--author", "vllm-series <vllm-series@example.invalid>")
TRAILERS = "Upstream-Status: Merged [https://example.org/1]\nLive-Cases: x.py\nAssisted-by: AI"


@pytest.fixture
def clone(tmp_path):
    return upstream_clone(tmp_path / "their clone")


def description(world, slug="lower-the-limit"):
    return (world.work / "pr" / slug / "PR.md").read_text()


def everything_but_objects(clone):
    found = (p for p in clone.rglob("*") if p.is_file() and "objects" not in p.parts)
    return {str(path.relative_to(clone)): path.read_bytes() for path in found}


def test_the_clone_gains_one_branch_and_nothing_else_changes(world, clone):
    write(world.checkout, {"PKG-INFO": "changed\n", "fork-only/x": "x\n"})
    world.change_limit(*PLACEHOLDER, trailers=TRAILERS)
    write(clone, {"vllm/limits.py": "staged"})
    git(clone, "add", "vllm")
    write(clone, {"vllm/limits.py": "edited", "untracked": "x"})
    before = everything_but_objects(clone)

    output = world.ok("pr", "--patch", "1", "--upstream", clone)

    after = everything_but_objects(clone)
    new = {".git/refs/heads/lower-the-limit", ".git/logs/refs/heads/lower-the-limit"}
    assert {name: after[name] for name in after.keys() - new} == before
    assert git(clone, "rev-parse", "lower-the-limit~") == git(clone, "rev-parse", "HEAD")
    assert git(clone, "show", "--name-only", "--format=%an|%cn|%B", "lower-the-limit").split(
        "\n"
    ) == [
        *("Fork Owner|Fork Owner|[Frontend] Lower the limit", "", "It was too high.", ""),
        *("Assisted-by: AI", "", "", "tests/test_limit.py", "vllm/limits.py"),
    ]
    folder = world.work / "pr/lower-the-limit"
    git(clone, "bundle", "verify", folder / "lower-the-limit.bundle")
    assert (folder / "0001-lower-the-limit.patch").exists()
    assert "--signoff" in output and "https://example.org/1" in output

    text = description(world)
    assert text.startswith("https://example.org/1")
    assert text.index("### Motivation") < text.index("It was too high.") < text.index("### Result")
    assert "assert 16 == 8" in text and "1 passed, 0 failed" in text and "ruff passed" in text
    assert git(clone, "rev-parse", "lower-the-limit") in text
    assert "- [x] AI assistance" in text and "- [ ] I have read every line." in text
    assert "accuracy was not measured" in text and "<!--" not in text


def test_another_author_is_kept_and_the_sign_off_is_the_users(world, clone):
    world.change_limit(
        "--author", "Other <o@example.org>", trailers="Signed-off-by: Other <o@example.org>"
    )
    world.ok("pr", "--patch", "1", "--upstream", clone, "--signoff", "1")
    assert git(clone, "log", "-1", "--format=%an%n%(trailers)", "lower-the-limit").split("\n") == [
        "Other",
        "Signed-off-by: Other <o@example.org>",
        "Signed-off-by: Fork Owner <owner@example.org>",
    ]
    assert "- [ ] AI assistance" in description(world)


def test_no_identity_no_sign_off(series):
    env = {"GIT_CONFIG_GLOBAL": "/dev/null"}
    assert "your own git identity" in series.refused(
        "pr", "--patch=1", "--signoff", status=2, env=env
    )


def test_only_the_earlier_patches_that_are_needed_come_along(world):
    world.commit("[Frontend] Add a constant", {"vllm/constants.py": "LIMIT = 8\n"})
    world.commit("[Doc] Unrelated", {"docs/guide.md": "x\n"})
    world.commit("[Frontend] Prepare", {"vllm/limits.py": LIMITS.replace("16", "12")})
    code = "from vllm.constants import LIMIT\n" + LIMITS.replace("16", "LIMIT")
    world.commit("[Frontend] Use it", {"vllm/limits.py": code, "tests/test_x.py": LIMIT_TEST})
    output = world.ok("pr", "--patch", "4")
    assert [path.name for path in sorted(world.work.glob("pr/use-it/*.patch"))] == [
        "0001-add-a-constant.patch",
        "0002-prepare.patch",
        "0003-use-it.patch",
    ]
    assert "No module named 'vllm.constants'" in output
    assert "conflicts in vllm/limits.py" in output


@pytest.mark.parametrize("with_clone", [True, False])
def test_a_second_run_keeps_the_first_and_shows_the_range_diff(world, clone, with_clone):
    command = ("pr", "--patch", "1", *(("--upstream", clone) if with_clone else ()))
    world.change_limit()
    world.ok(*command)
    first = git(clone, "for-each-ref", "refs/heads/lower-the-limit")
    write(world.work, {"pr/lower-the-limit/PR.md": "my edits"})
    world.commit("[Frontend] Lower the limit\n\nIt was far too high.", {}, "--amend")

    output = world.ok(*command)
    assert "+    It was far too high." in output and "origin lower-the-limit-v2" in output
    assert git(clone, "for-each-ref", "refs/heads/lower-the-limit") == first
    assert description(world, "lower-the-limit/earlier/lower-the-limit") == "my edits"


def test_a_conflict_names_patch_and_file_and_leaves_the_clone(series, tmp_path):
    clone = upstream_clone(tmp_path / "clone", **{"vllm/limits.py": LIMITS.replace("16", "32")})
    before = everything_but_objects(clone)
    output = series.refused("pr", "--patch", "1", "--upstream", clone)
    assert 'patch 1 ("[Frontend] Lower the limit") conflicts in vllm/limits.py' in output
    assert everything_but_objects(clone) == before
    assert not (series.work / "pr").exists()


def test_the_printed_commands_keep_a_subject_as_text(world):
    subject = '[Mine] It\'s `a` $(subject); "here" <b>'
    world.commit(f"{subject}\n\n<script>x</script>\n- [x] done", {"docs/guide.md": "x\n"})
    output = world.ok("pr", "--patch", "1")
    assert subject in shlex.split(output.splitlines()[-1])
    assert "one of upstream's tags: [Bugfix], [Frontend], [Doc]" in output
    text = description(world, "its-a-subject-here-b")
    assert "<script>" not in text and "\n- [x] done" not in text


def test_accuracy_is_quoted_only_for_the_tree_that_it_was_measured_on(series, clone):
    accuracy = Accuracy("a model", "recall", [Claim("No harm", "passed", "it holds")])
    tree = series.git("rev-parse", "HEAD^{tree}")
    report = Report(
        1, "1.0", "then", tree=tree, steps=[AccuracyStep("accuracy", accuracy=accuracy)]
    )
    formats.save(series.work / "report/report.json", report)
    series.ok("pr", "--patch", "1,2", "--upstream", clone)
    assert "No harm: passed" in description(series, "lower-the-limit-and-describe-it")
    series.ok("pr", "--patch", "1", "--upstream", clone)
    assert "No harm" not in description(series)


def test_linter_versions_are_read_from_the_tree(tmp_path):
    hooks = (
        "repos:\n"
        "- repo: https://example.org/astral-sh/ruff-pre-commit\n  rev: f368fb  # frozen: v0.17.2\n"
        "- repo: https://example.org/pre-commit/mirrors-mypy\n  rev: 'v1.20.2'\n"
    )
    write(tmp_path, {".pre-commit-config.yaml": hooks, "requirements-lint.txt": "yapf==0.32.0\n"})
    assert rules.linter_versions(tmp_path) == {"ruff": "0.17.2", "mypy": "1.20.2", "yapf": "0.32.0"}


WORKFLOW = r"""pattern='^(\[[^][]+\])+ +[^[:space:]].*$'"""


@pytest.mark.parametrize(
    ("title", "by_list", "by_pattern"),
    [("[Bugfix] x", True, True), ("[Perf] x", False, True), ("[Bugfix]x", True, False)],
)
def test_a_title_is_held_to_the_rule_of_that_tree(tmp_path, title, by_list, by_pattern):
    write(tmp_path, {"CONTRIBUTING.md": "- `[Bugfix]` for fixes.\n"})
    assert (rules.title_problems(tmp_path, title) == []) is by_list
    write(tmp_path, {".github/workflows/pr-title.yml": WORKFLOW})
    assert (rules.title_problems(tmp_path, title) == []) is by_pattern


def test_the_description_is_ready_to_send_but_for_what_is_marked(world, tmp_path):
    template = (
        "PLEASE FILL IN THE PR DESCRIPTION HERE\n\n```\n# Purpose\n```\n\nPurpose\n---\n\n"
        "**BEFORE SUBMITTING, PLEASE READ <the guide>**\n"
    )
    guide = "- Why this does not duplicate an existing PR.\n"
    changes = {".github/PULL_REQUEST_TEMPLATE.md": template, "docs/contributing/ai.md": guide}
    world.change_limit(trailers="Assisted-by: AI")
    world.ok("pr", "--patch", "1", "--upstream", upstream_clone(tmp_path / "clone", **changes))
    text = description(world)
    assert "PLEASE" not in text and "Purpose\n---\n\nIt was too high." in text
    assert "**Missing:** say why this does not duplicate" in text


def test_an_rfc_is_named_only_for_the_patches_that_need_it(series):
    with series.toml.open("a") as toml:
        toml.write('[rfcs]\n"idea.md" = ["describe-it"]\n')
    assert "RFC" not in series.ok("pr", "--patch=1")
    assert f"open the RFC in {series.pin / 'idea.md'}" in series.ok("pr", "--patch=2")
