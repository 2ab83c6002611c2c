"""A project around a tiny stand-in for vLLM's sdist, driven through the real command and git."""

import gzip
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import forked

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "vllm_series"]

LIMITS = """def chat_limit():
    first = 1
    second = 2
    third = 3
    limit = 16
    fourth = 4
    fifth = 5
    return limit
"""
TEMPLATE = """<!-- a comment -->
### Motivation

<!-- say
why -->

### Result

- [ ] AI assistance was used during the creation of this PR.
- [ ] I have read every line.
"""
RELEASE = {
    ".github/PULL_REQUEST_TEMPLATE.md": TEMPLATE,
    ".gitignore": "*.log\n__pycache__/\n/vllm/_version.py\n",
    "CONTRIBUTING.md": "- `[Bugfix]` for fixes.\n- `[Frontend]` for APIs.\n- `[Doc]` for docs.\n",
    "DCO": "Developer Certificate of Origin\n",
    "csrc/kernel.cpp": "int kernel;\n",
    "docs/guide.md": "# Guide\n",
    "pyproject.toml": '[project.scripts]\nvllm = "vllm.limits:chat_limit"\n',
    "tests/__init__.py": "",
    "tests/test_old.py": "def test_old():\n    assert int('1') == 1\n",
    "vllm/__init__.py": "",
    "vllm/limits.py": LIMITS,
}
GENERATED = {
    "PKG-INFO": "Metadata-Version: 2.1\nName: vllm\nVersion: 1.0\nRequires-Dist: pluggy\n"
    "Requires-Dist: xformers\n\nAbout.\n",
    "vllm.egg-info/PKG-INFO": "",
    "vllm/_version.py": "__version__ = '1.0'\n",
}
SETTINGS = """
local_paths = ["fork-only"]

[sdist]
filename = "{name}"
sha256 = "{sha256}"
path = "{path}"

[environments.cpu]
[environments.lint]

[backends.cpu]
recipe = "python-only"
environment = "cpu"
local_version = "cpu"

[linters]
ruff = {{ command = ["ruff", "check", "--no-cache", "--isolated", "--select=F401"] }}
"""
LIMIT_TEST = (
    "from vllm.limits import chat_limit\n\n\ndef test_limit():\n    assert chat_limit() == 8\n"
)


def lock_of(*names):
    """These packages' entries in the harness's own lock, so that uv has them cached."""
    entries = re.split(r"\n(?=\w)", (ROOT / "scripts/requirements.lock").read_text())
    return "".join(entry.strip() + "\n" for entry in entries if entry.split("==")[0] in names)


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def make_sdist(path, files, extra_members=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"vllm-x/{name}")
            member.size = len(as_bytes(data))
            archive.addfile(member, io.BytesIO(as_bytes(data)))
        for member in extra_members:
            archive.addfile(member, io.BytesIO())
    path.write_bytes(gzip.compress(buffer.getvalue(), mtime=0))
    return path


def git(folder, *args, check=True, stdin=None):
    done = subprocess.run(["git", *args], cwd=folder, capture_output=True, input=stdin)
    assert not check or done.returncode == 0, done.stderr.decode()
    return done.stdout.decode(errors="surrogateescape").strip()


def write(folder, files):
    for name, data in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if data is None else path.write_bytes(as_bytes(data))


def commit(folder, message, files, *options):
    write(folder, files)
    git(folder, "add", "--all")
    text = as_bytes(message).rstrip(b"\n") + b"\n"
    git(folder, "commit", "-q", "--cleanup=verbatim", "-F-", *options, stdin=text)


def upstream_clone(folder, **changes):
    """Upstream's repository: the release's files less the generated ones, in its own history."""
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    commit(folder, "Start", {"README.md": "vLLM\n"})
    commit(folder, "Release", {**RELEASE, **changes, "README.md": None})
    return folder


class World:
    def __init__(self, root, files=None, extra_members=()):
        self.root = root
        self.pin = root / "patches" / "1.0"
        self.work = root / "work" / "1.0"
        self.checkout = self.work / "vllm"
        self.pin.mkdir(parents=True)
        self.sdist = make_sdist(
            root / "vllm-1.0.tar.gz", files or RELEASE | GENERATED, extra_members
        )
        self.sha256 = hashlib.sha256(self.sdist.read_bytes()).hexdigest()
        source = {
            "name": self.sdist.name,
            "sha256": self.sha256,
            "path": f"../../{self.sdist.name}",
        }
        self.toml = self.pin / "upstream.toml"
        self.toml.write_text('format = 2\nversion = "1.0"\n' + SETTINGS.format(**source))
        write(
            self.pin,
            {"cpu.lock": lock_of("pytest", "iniconfig", "packaging", "pluggy", "pygments")},
        )
        write(self.pin, {"lint.lock": lock_of("ruff")})

    def _call(self, command, *args, env=None):
        pin = [] if "--pin" in args else ["--pin", "1.0"]
        variables = {**os.environ, "PYTHONPATH": str(ROOT / "harness"), **(env or {})}
        return [command, "--root", self.root, *pin, *args], variables

    def start(self, *args, env=None, **options):
        words, variables = self._call(*args, env=env)
        options = {"stderr": subprocess.STDOUT} | options
        return subprocess.Popen(
            [*COMMAND, *words], env=variables, stdout=subprocess.PIPE, text=True, **options
        )

    def run(self, *args, env=None, **options):
        if options:  # These are for a process that starts as a user's does.
            child = self.start(*args, env=env, **options)
            output, status = child.communicate()[0], child.returncode
        else:
            status, output = forked.run(*self._call(*args, env=env))
        assert "Traceback (most" not in output and "is a bug" not in output, output
        return status, output

    def ok(self, *args, **options):
        status, output = self.run(*args, **options)
        assert status == 0, output
        return output

    def refused(self, *args, status=1, **options):
        found, output = self.run(*args, **options)
        assert found == status, output
        return output

    def git(self, *args, **options):
        return git(self.checkout, *args, **options)

    def commit(self, message, files, *options):
        commit(self.checkout, message, files, *options)

    def change_limit(self, *options, trailers=""):
        files = {"vllm/limits.py": LIMITS.replace("16", "8"), "tests/test_limit.py": LIMIT_TEST}
        self.commit(
            f"[Frontend] Lower the limit\n\nIt was too high.\n\n{trailers}".strip(), files, *options
        )

    def patches(self):
        return {path.name: path.read_bytes() for path in sorted(self.pin.glob("*.patch"))}

    def patch(self, number):
        return next(self.pin.glob(f"{number:04d}-*.patch"))

    def history(self):
        return self.git("log", "--format=%T %an <%ae> %ad%n%B", "--date=raw", "base..HEAD")

    def fresh(self, **options):
        """Apply the patch files again, from nothing."""
        shutil.rmtree(self.root / "work")
        return self.ok("apply", **options)

    def replace(self, path, old, new):
        data = path.read_bytes()
        assert as_bytes(old) in data
        path.write_bytes(data.replace(as_bytes(old), as_bytes(new)))
