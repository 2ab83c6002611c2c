"""A virtual environment with a stand-in release installed, as a user's image would have it."""

import subprocess
import sys
import venv

from serving_world import make_wheel
from vllm_series.build.uv import uv
from world import GENERATED, RELEASE


class Installation:
    def __init__(self, folder, version="1.0", files=RELEASE | GENERATED):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"
        self.site = folder / "lib/python{}.{}/site-packages".format(*sys.version_info)
        wheel = folder.parent / f"vllm-{version}-py3-none-any.whl"
        make_wheel(wheel, {name: text for name, text in files.items() if name.startswith("vllm/")})
        options = ("--no-cache", "--no-index", "--python", self.python)
        command, env = uv("pip", "install", *options, wheel)
        subprocess.run(command, env=env, check=True, capture_output=True)
        self.record = next(self.site.glob("vllm-*.dist-info/RECORD"))

    def run(self, *args, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([self.python, "-B", *args], cwd="/", **pipes, **options)
        return done.returncode, done.stdout

    def files(self):
        found = (path for path in self.site.rglob("*") if path.is_file())
        return {str(path.relative_to(self.site)): path.read_bytes() for path in found}
