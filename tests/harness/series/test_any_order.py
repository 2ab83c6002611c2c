"""Edits, commits and every command, killed or not, in any order: nothing of the user's is lost."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from test_recovery import KILLER

from world import GENERATED, RELEASE, ROOT, World, git, make_sdist, write

NAMES = st.sampled_from(["docs/guide.md", "vllm/new.py", "notes.log"])
KILLS = st.one_of(st.just(0), st.integers(1, 60))


class Machine(RuleBasedStateMachine):
    """Each thing that the user writes holds a token, which must always be found somewhere."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(prefix="any-order-"))
        self.world = World(self.folder / "project")
        theirs = RELEASE | GENERATED | {"docs/guide.md": "# Theirs\n"}
        self.release = make_sdist(self.folder / "vllm-2.0.tar.gz", theirs)
        write(self.folder, {"killer/sitecustomize.py": KILLER})
        self.tokens = []
        self.world.ok("apply")

    def teardown(self):
        try:  # Whatever has happened, the forced commands lead back to a working state.
            self.world.ok("apply", "--force")
            self.world.ok("export")
            self.nothing_is_lost()
        finally:
            shutil.rmtree(self.folder)

    def token(self):
        self.tokens.append(f"token-{len(self.tokens)}-end")
        return self.tokens[-1]

    def command(self, *args, kill):
        paths = f"{ROOT / 'harness'}:{self.folder / 'killer'}"
        env = {"PYTHONPATH": paths, "KILL_AT": str(kill), "TMPDIR": str(self.folder)}
        status, output = self.world.run(*args, env=env)
        assert status in (0, 1, 2, -9), output
        return status

    def append(self, path):
        with path.open("a") as file:
            file.write(f"{self.token()}\n")

    @precondition(lambda self: self.world.checkout.exists())
    @rule(name=NAMES, commit=st.booleans())
    def edit(self, name, commit):
        self.append(self.world.checkout / name)
        if commit and self.world.git("add", "-f", name, check=False) == "":
            self.world.git("commit", "-qm", f"Edit {name}", check=False)

    @precondition(lambda self: self.world.patches())
    @rule()
    def change_a_patch_file(self):
        path = self.world.pin / min(self.world.patches())
        path.write_bytes(path.read_bytes().replace(b"\n\n", f"\n\n{self.token()}\n\n".encode(), 1))

    @rule(name=st.sampled_from(["apply", "export", "clean"]), force=st.booleans(), kill=KILLS)
    def sync(self, name, force, kill):
        if self.command(name, "--force", str(force), kill=kill) == 0 and name == "export":
            self.world.ok("status")

    @rule(kill=KILLS)
    def import_a_patch(self, kill):
        name = f"vllm/imported{len(self.tokens)}.py"
        write(self.folder, {"x.patch": f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+x\n"})
        self.command("import", "--files", self.folder / "x.patch", kill=kill)

    @rule(abort=st.sampled_from([False, False, True]), kill=KILLS)
    def rebase(self, abort, kill):
        if self.command("rebase", "--to", self.release, "--abort", str(abort), kill=kill) == 0:
            new = self.world.root / "patches/2.0"
            if new.exists():
                self.world.ok("rebase", "--pin", "2.0", "--to", self.release, "--dry-run")
                new.rename(self.world.root / f"made-{len(list(self.world.root.iterdir()))}")

    @precondition(lambda self: (self.world.work / "rebase/2.0/vllm/.git/CHERRY_PICK_HEAD").exists())
    @rule(finish=st.booleans())
    def resolve(self, finish):
        repo = self.world.work / "rebase/2.0/vllm"
        git(repo, "checkout", "--ours", "docs/guide.md", check=False)
        if (repo / "docs/guide.md").exists() and not git(repo, "grep", "-l", "^<<<<", check=False):
            self.append(repo / "docs/guide.md")
            git(repo, "add", "docs")
            if finish:
                git(repo, "-c", "core.editor=true", "cherry-pick", "--continue", check=False)

    @invariant()
    def nothing_is_lost(self):
        seen = []
        for folder, folders, names in os.walk(self.world.root):
            if ".git" in folders:  # Only what a ref holds counts, and not the reflog.
                seen.append(git(folder, "log", "--all", "-p", "-m", check=False))
            folders[:] = [name for name in folders if not name.startswith(".")]
            seen += [Path(folder, name).read_text(errors="replace") for name in names]
        text = "".join(seen)
        assert [token for token in self.tokens if token not in text] == []


TestAnyOrder = pytest.mark.slow(Machine.TestCase)
TestAnyOrder.settings = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.getenv("EXAMPLES", "6")),
    stateful_step_count=15,
    suppress_health_check=list(HealthCheck),
)
