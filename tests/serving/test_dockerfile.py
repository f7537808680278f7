"""The Dockerfile's steps, outside a container: a new environment stands in for the image, and a folder for its root."""

import json
import os
import re
import shlex
import shutil
import subprocess
import venv
from pathlib import Path
from string import Template

import pytest

from served import bearing, serving, variables, wait_until_ready

ROOT = Path(__file__).parents[2]
# The packages are in uv's cache already, and compiling them would take minutes.
BUILD_ARGUMENTS = {"UV_COMPILE_BYTECODE": "0", "UV_NO_CACHE": "0"}


class Image:
    def __init__(self, root):
        self.folder = self.root = root
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("SKIMRANK_")}
        for name in ("PYTHONPATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"):
            self.environment.pop(name, None)
        self.command = []

    def build(self, dockerfile):
        text = re.sub(r"(?<=[ =])/(app|data)\b", rf"{self.root}/\1", dockerfile.replace("\\\n", " "))
        for instruction, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
            if instruction not in ("USER", "VOLUME", "EXPOSE"):  # only a container has these
                getattr(self, f"_{instruction.lower()}")(rest)

    def shell(self, line):
        return subprocess.run(line, shell=True, cwd=self.folder, env=self.environment).returncode

    def _assignments(self, text):
        return dict(word.split("=", 1) for word in shlex.split(Template(text).substitute(self.environment)))

    def _from(self, _):
        venv.create(self.root / "base", with_pip=True, symlinks=True)
        self._env(f"PATH='{self.root}/base/bin:$PATH'")

    def _arg(self, text):
        self.environment |= self._assignments(text) | BUILD_ARGUMENTS

    def _env(self, text):
        self.environment |= self._assignments(text)

    def _workdir(self, path):
        self.folder = Path(path)
        self.folder.mkdir(exist_ok=True)

    def _copy(self, text):
        *sources, target = text.split()
        for source in sources:
            copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
            copy(ROOT / source, self.folder / target)

    def _run(self, line):
        if not line.startswith("apt-get"):
            assert self.shell(line) == 0
        elif shutil.which("apt-get"):  # that step would change this machine, so its packages are only resolved
            assert self.shell(re.search(r"apt-get install[^&]*", line)[0] + "--simulate >/dev/null") == 0

    def _healthcheck(self, text):
        self.health_check = text.partition("CMD ")[2]

    def _entrypoint(self, text):
        self.command += json.loads(text)

    _cmd = _entrypoint


@pytest.mark.slow
def test_the_dockerfiles_steps_give_a_server(qwen, tmp_path):
    image = Image(tmp_path)
    image.build((ROOT / "Dockerfile").read_text())
    settings = variables(model=qwen, api_key="key")
    with serving(settings, image.command, image.environment, cwd=image.folder) as (client, _):
        wait_until_ready(client)
        image.environment |= variables(port=client.base_url.port) | {"no_proxy": "127.0.0.1"}
        assert image.shell(image.health_check) == 0
        client.headers.update(bearing("key"))
        client.put("/v1/documents/guide", content=(ROOT / "bindings/skimrank/samples/guest-house.pdf").read_bytes())
        (result,) = client.post("/v2/rerank", json={"query": "breakfast?", "ids": ["guide"]}).json()["results"]
    assert result["id"] == "guide"
    assert (tmp_path / "data/store/catalogue.sqlite").exists()
    shutil.rmtree(tmp_path / "app")  # it is large, and pytest keeps its last few folders
