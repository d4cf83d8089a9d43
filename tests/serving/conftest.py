import json
import re
import shutil
import subprocess
import sys

import pytest

import lit_seq


class Server:
    """`lit-seq serve` on a free port."""

    def __init__(self, *arguments, port=0):
        command = [sys.executable, "-m", "lit_seq", "serve", *map(str, arguments), "--port", str(port)]
        self.process = subprocess.Popen(command, stderr=subprocess.STDOUT, stdout=subprocess.PIPE, text=True)
        self.log = ""
        while not (found := re.search(r"http://\S+:(\d+)", self.log)):
            self.log += (line := self.process.stdout.readline())
            assert line, self.log
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}/"

    def stop(self):
        self.process.terminate()
        self.log += self.process.communicate(timeout=60)[0]


@pytest.fixture(scope="session")
def exported(copy_model, tmp_path_factory):
    """It starts at once, since it needs no torch."""
    return lit_seq.export(copy_model, tmp_path_factory.mktemp("served") / "export")


@pytest.fixture(scope="session")
def named(exported, tmp_path_factory):
    """Make a copy of the export that translates between two languages of these names."""

    def copy(source, target):
        folder = shutil.copytree(exported, tmp_path_factory.mktemp("named") / "export")
        vocabulary = json.loads((folder / "lit_seq.json").read_text("utf-8"))
        (folder / "lit_seq.json").write_text(json.dumps(vocabulary | {"languages": {target: {"sources": [source]}}}))
        return folder

    return copy


@pytest.fixture(scope="module")
def start():
    servers = []
    yield lambda *arguments, **port: servers.append(Server(*arguments, **port)) or servers[-1]
    for server in servers:
        if server.process.poll() is None:
            server.stop()
