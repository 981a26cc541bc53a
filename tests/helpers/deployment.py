"""Runs what deploy/ describes as plain processes on loopback, without Docker or systemd."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.helpers.support import run_process

IMAGE_PATHS = re.compile(r"(?<![\w/])/(?:src|wheels|opt/signrt|srv/signrt|var/cache/signrt)\b")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, environment, folder):
    """Yields the process, and kills it afterwards. Its output goes where the test's does."""
    with subprocess.Popen([*map(str, command)], env=environment, cwd=folder) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, f"{process.args} ended with {process.returncode}"
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Stage:
    """A stage of a Dockerfile. A folder stands for its root, and this Python for its base image's."""

    def __init__(self, root):
        self.root = root
        self.port = free_port()
        self.command = []
        self.healthcheck = []
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
        self.environment.pop("SIGNRT_CACHE", None)
        # Bytecode would take time to write, for modules that mostly never run.
        self.environment |= {"PIP_COMPILE": "0", "PYTHONDONTWRITEBYTECODE": "1"}
        root.mkdir(parents=True)

    def localise(self, text):
        """Moves the image's paths under the root, and its address to a free port on loopback."""
        text = text.replace("8470", str(self.port)).replace("0.0.0.0", "127.0.0.1")
        return IMAGE_PATHS.sub(lambda match: f"{self.root}{match[0]}", text)

    def path(self, name):
        return self.root / name.removeprefix("/")

    def files(self):
        return {(path, path.stat().st_mtime_ns) for path in self.root.rglob("*") if path.is_file()}

    def run(self, *command):
        return run_process(*command, env=self.environment, cwd=self.root)


class Dockerfile:
    """Follows a Dockerfile's instructions, once for each stage that is asked for."""

    def __init__(self, path, context, folder):
        self._context = context
        self._folder = folder
        self._built = {}
        self._instructions = {}
        for line in path.read_text().splitlines():
            if not line or line.startswith("#"):
                continue
            keyword, argument = line.split(" ", 1)
            if keyword == "FROM":
                parent, name = argument.split(" AS ")
                self._instructions[name] = list(self._instructions.get(parent, []))
            else:
                self._instructions[name].append((keyword, argument))

    def stage(self, name):
        if name not in self._built:
            stage = Stage(self._folder / name)
            for keyword, argument in self._instructions[name]:
                self._follow(stage, keyword, argument)
            self._built[name] = stage
        return self._built[name]

    def _follow(self, stage, keyword, argument):
        local = stage.localise(argument)
        if keyword == "COPY":
            *option, source, target = argument.split()
            origin = self.stage(option[0].removeprefix("--from=")).root if option else self._context
            shutil.copytree(origin / source.removeprefix("/"), stage.path(target))
        elif keyword == "RUN":
            stage.run("/bin/sh", "-c", local).succeeded()
        elif keyword in ("ENV", "ARG"):
            name, value = local.split("=", 1)
            stage.environment[name] = value.replace("$PATH", stage.environment["PATH"])
        elif keyword in ("ENTRYPOINT", "CMD"):
            stage.command += json.loads(local)
        elif keyword == "HEALTHCHECK":
            stage.healthcheck = json.loads(local.partition(" CMD ")[2])
        else:
            assert keyword in ("EXPOSE", "USER"), f"{keyword} is not followed"
