"""Running git so that the user's config, hooks, locale and GIT_* variables change nothing."""

import io
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from vllm_series.system import cache, files, hints, process
from vllm_series.system.errors import UsageError

NO_COMMIT = "0" * 40
PLACEHOLDER_NAME = "vllm-series"
PLACEHOLDER_EMAIL = "vllm-series@example.invalid"

# GIT_CONFIG_GLOBAL, with which the user's configuration is shut out, came in this version.
MINIMUM_VERSION = (2, 32)

# These outrank a repository's own .git/config, which no variable switches off.
_SETTINGS = {
    "commit.gpgSign": "false",
    "core.attributesFile": os.devnull,
    "core.autocrlf": "false",
    "core.excludesFile": os.devnull,
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotePath": "true",
    "core.useReplaceRefs": "false",
    "gc.auto": "0",
    "i18n.commitEncoding": "UTF-8",
    "i18n.logOutputEncoding": "UTF-8",
    "log.showSignature": "false",
    "maintenance.auto": "false",
    "merge.conflictStyle": "diff3",
    # git's own guess at a new file's folder can stop a merge with no file to resolve.
    "merge.directoryRenames": "false",
    "rerere.enabled": "false",
    "safe.bareRepository": "all",
}
# Files are stored byte for byte, whatever the tree's .gitattributes ask for.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !eol !diff !merge\n"


# The user's clones that their own git accepts, although another account may own them.
_trusted: set[str] = set()


def _global_config() -> str:
    """Return a config file that holds nothing but `safe.directory` for the trusted clones.

    It must be a file: git drops settings given in variables when it fetches from a local clone.
    """
    if not _trusted:
        return os.devnull
    quoted = (json.dumps(folder, ensure_ascii=False) for folder in sorted(_trusted))
    text = encode("[safe]\n" + "".join(f"directory = {folder}\n" for folder in quoted))
    made = cache.entry("git-configs", files.digest(text), lambda f: files.write(f / "config", text))
    return str(made / "config")


def as_user(
    folder: Path, *args: str, stdin: bytes = b"", check: bool = False
) -> subprocess.CompletedProcess[bytes]:
    """Run git with the user's own configuration, for the few things that must come from there."""
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(elsewhere)}
    return process.run(["git", *args], cwd=folder, env=env, stdin=stdin, check=check)


def trust(clone: Path) -> None:
    """Accept a clone that another account owns, if the user's own `safe.directory` allows it."""
    if clone.stat().st_uid != os.geteuid():
        found = as_user(
            clone, "rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir"
        )
        if found.returncode == 0:
            _trusted.update([str(clone), *decode(found.stdout).splitlines()])


def _environment() -> dict[str, str]:
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(("GIT_SSL_", "GIT_SSH", "GIT_EXEC_PATH"))
    }
    env.update(
        GIT_ATTR_NOSYSTEM="1",
        GIT_CONFIG_GLOBAL=_global_config(),
        GIT_CONFIG_NOSYSTEM="1",
        GIT_CONFIG_COUNT=str(len(_SETTINGS)),
        # Commit ids, and the hashes in patch files, must be upstream's whatever git's default is.
        GIT_DEFAULT_HASH="sha1",
        GIT_DEFAULT_REF_FORMAT="files",
        GIT_EDITOR="true",
        GIT_NO_REPLACE_OBJECTS="1",
        GIT_OPTIONAL_LOCKS="0",
        GIT_TERMINAL_PROMPT="0",
        LC_ALL="C",
        TZ="UTC",
    )
    for index, (key, value) in enumerate(_SETTINGS.items()):
        env[f"GIT_CONFIG_KEY_{index}"] = key
        env[f"GIT_CONFIG_VALUE_{index}"] = value
    for role in ("AUTHOR", "COMMITTER"):
        env[f"GIT_{role}_NAME"] = PLACEHOLDER_NAME
        env[f"GIT_{role}_EMAIL"] = PLACEHOLDER_EMAIL
    return env


def require() -> None:
    """Raise unless git is installed, and new enough."""
    hint = "Install git {}.{} or newer.".format(*MINIMUM_VERSION)
    version = decode(process.run([process.require("git", hint), "--version"]).stdout).strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MINIMUM_VERSION:
        raise UsageError(f"{version} is too old", hint)


def decode(data: bytes) -> str:
    """Decode git's output so that `encode` gives the same bytes back, even if it is not UTF-8."""
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    tree: str
    name: str
    email: str
    date: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def label(self) -> str:
        return f'commit {self.id[:10]} "{self.subject}"'

    @property
    def content(self) -> tuple[str, ...]:
        """The parts of a commit that a patch file records."""
        return self.tree, self.name, self.email, self.date, self.message


@dataclass(frozen=True)
class Git:
    path: Path
    extra_env: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def init(cls, path: Path, *, bare: bool = False) -> "Git":
        path.mkdir(parents=True, exist_ok=True)
        repo = cls(path)
        options = ("--template=", "--object-format=sha1", *(["--bare"] if bare else []))
        repo("init", "-q", *options, "-b", "patched")
        _keep_bytes(path if bare else path / ".git")
        return repo

    @classmethod
    def open(cls, path: Path) -> "Git":
        """Open a clone of the user's. `path` must be its top folder, not a folder within it."""
        trust(path)
        repo = cls(path)
        done = repo.run("rev-parse", "--verify", "HEAD", check=False)
        if done.returncode:
            cause = decode(done.stderr).partition("\n")[0]
            raise UsageError(f"{path} is not the top folder of a git clone with a commit: {cause}")
        if len(done.stdout.strip()) != len(NO_COMMIT):
            raise UsageError(
                f"{path} uses SHA-256 object ids, and git cannot mix those with upstream's SHA-1",
                f"Write its commits out with `git format-patch`, for {hints.option('files')}.",
            )
        return repo

    def download_missing(self, *revisions: str) -> None:
        """In a partial clone, fetch the files of these commits, which other clones cannot do."""
        promisors = r"remote\..*\.promisor|extensions\.partialclone"
        if self.succeeds("config", "--get-regexp", promisors):
            objects = self("rev-list", "--objects", "--no-walk", "--missing=print", *revisions)
            missing = [line[1:] for line in objects.splitlines() if line.startswith("?")]
            if missing:
                # Packing them makes git fetch them in one go, with the user's own credentials.
                wanted = encode("\n".join(missing) + "\n")
                as_user(self.path, "pack-objects", "--stdout", stdin=wanted, check=True)

    def clone(self, path: Path, *options: str) -> "Git":
        """Make a copy at `path` with the same tags, no remote and no files checked out."""
        options = ("-q", "--template=", "--no-checkout", *options)
        process.run(["git", "clone", *options, "--", self.path, path], env=_environment())
        _keep_bytes(path / ".git")
        copy = Git(path)
        copy("remote", "remove", "origin")
        return copy

    @property
    def env(self) -> dict[str, str]:
        # The ceiling keeps git from falling back to a repository that encloses a damaged one.
        # A bare repository is named outright, as git 3 requires.
        bare = (self.path / "objects").is_dir() and (self.path / "HEAD").is_file()
        return {
            **_environment(),
            "GIT_CEILING_DIRECTORIES": str(self.path.parent),
            **({"GIT_DIR": str(self.path.absolute())} if bare else {}),
            **self.extra_env,
        }

    def run(
        self, *args: str | Path, stdin: bytes = b"", check: bool = True
    ) -> subprocess.CompletedProcess[bytes]:
        return process.run(["git", *args], cwd=self.path, env=self.env, stdin=stdin, check=check)

    def __call__(self, *args: str | Path, stdin: bytes = b"") -> str:
        return decode(self.run(*args, stdin=stdin).stdout).removesuffix("\n")

    def with_env(self, **env: str) -> "Git":
        return Git(self.path, {**self.extra_env, **env})

    def succeeds(self, *args: str | Path) -> bool:
        return self.run(*args, check=False).returncode == 0

    def names(self, command: str, *args: str | Path) -> list[str]:
        """Run a command that lists paths, and return them."""
        return [name for name in self(command, "-z", *args).split("\0") if name]

    def resolve(self, revision: str) -> str | None:
        query = f"{revision}^{{commit}}"
        done = self.run("rev-parse", "-q", "--verify", "--end-of-options", query, check=False)
        return decode(done.stdout).strip() if done.returncode == 0 else None

    def read(self, revision: str, path: str) -> bytes | None:
        done = self.run("cat-file", "blob", f"{revision}:{path}", check=False)
        return done.stdout if done.returncode == 0 else None

    def read_all(self, revision: str, paths: Sequence[str]) -> dict[str, bytes]:
        """Return many files at once. Each must exist in `revision`."""
        names = encode("".join(f"{revision}:{path}\n" for path in paths))
        output = io.BytesIO(self.run("cat-file", "--batch=%(objectsize)", stdin=names).stdout)
        # Each is its size on one line, then its content and a line end.
        return {path: output.read(int(output.readline()) + 1)[:-1] for path in paths}

    def changed(self, old: str, new: str, *options: str) -> list[str]:
        return self.names("diff-tree", "-r", "--name-only", *options, old, new)

    def commits(self, *revisions: str) -> list[Commit]:
        """Return the commits of a range, oldest first."""
        layout = "--format=%H%n%P%n%T%n%an%n%ae%n%ad%n%B"
        options = ("--reverse", "--topo-order", "--date=raw", "--no-notes", "--no-mailmap")
        records = (r.split("\n", 6) for r in self.names("log", layout, *options, *revisions, "--"))
        return [Commit(r[0], tuple(r[1].split()), *r[2:]) for r in records]

    def commit_tree(
        self, tree: str, parent: str | None, message: str, *, name: str, email: str, date: str
    ) -> str:
        """Make a commit whose id depends only on these arguments, and return the id."""
        author = self.with_env(
            GIT_AUTHOR_NAME=name,
            GIT_AUTHOR_EMAIL=email,
            GIT_AUTHOR_DATE=date,
            GIT_COMMITTER_DATE=date,
        )
        return author(
            "commit-tree", tree, *(["-p", parent] if parent else []), stdin=encode(message)
        )

    def copy(self, commit: Commit, parent: str | None, *, tree: str = "", message: str = "") -> str:
        """Make a commit like `commit`, with its author and date, on another parent."""
        who = {"name": commit.name, "email": commit.email, "date": commit.date}
        return self.commit_tree(tree or commit.tree, parent, message or commit.message, **who)

    def take_objects(self, other: "Git") -> None:
        """Get all of another repository's objects: by hard links where possible, so at no cost."""
        query = ("rev-parse", "--path-format=absolute", "--git-path", "objects")
        source = Path(other(*query))
        target = Path(self(*query))
        for path in (*source.glob("??/*"), *source.glob("pack/pack-*")):
            if not (copy := target / path.relative_to(source)).exists():
                copy.parent.mkdir(exist_ok=True)
                try:
                    copy.hardlink_to(path)
                except OSError:
                    files.write(copy, path.read_bytes())

    @contextmanager
    def neutral(self) -> Iterator["Git"]:
        """Yield a scratch repository that shares our objects, and has no config, refs or files."""
        objects = self("rev-parse", "--path-format=absolute", "--git-path", "objects")
        with files.temporary() as folder:
            yield Git.init(folder, bare=True).with_env(GIT_OBJECT_DIRECTORY=objects)


def _keep_bytes(git_dir: Path) -> None:
    (git_dir / "info").mkdir(exist_ok=True)
    (git_dir / "info" / "attributes").write_text(_ATTRIBUTES)
