"""Run a two-node job on one host, through `scripts/launch/torchrun.sh`. Linux only.

    python scripts/checks/two_nodes.py

Each node is a torchrun agent with its own copy of the text and its own cache. The job is run unbroken; run again,
with one node killed halfway and both relaunched; and started with different text on one node.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from toy_job import fit_flags, require_same, saved_step, wait_for_step, write_corpus

_LAUNCHER = Path(__file__).parents[1] / "launch/torchrun.sh"


def launch(folder: Path, run: str) -> list[subprocess.Popen]:
    """Start both nodes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"PYTHON": sys.executable, "NODES": "2", "MAIN": f"127.0.0.1:{free.getsockname()[1]}"}
    return [
        subprocess.Popen(
            [_LAUNCHER, *fit_flags("translation/tiny", folder / f"node{node}", 45), f"--out={folder / run}"],
            env=os.environ
            | job
            | {"NODE": f"{node}", "LIT_SEQ_CACHE": f"{folder}/cache{node}", "GLOO_SOCKET_IFNAME": "lo"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]


def end(nodes: list[subprocess.Popen], succeeds: bool) -> str:
    """Wait for both nodes, and return what they said."""
    messages = "".join(node.communicate(timeout=300)[1] for node in nodes)
    if any((node.returncode == 0) != succeeds for node in nodes):
        sys.exit(f"{messages}The nodes ended with statuses {[node.returncode for node in nodes]}")
    return messages


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for node in range(2):
            write_corpus(folder / f"node{node}")
        end(launch(folder, "whole"), succeeds=True)

        nodes = launch(folder, "broken")
        wait_for_step(folder / "broken", 20, nodes[0])
        agent = nodes[1].pid
        for process in (agent, *Path(f"/proc/{agent}/task/{agent}/children").read_text().split()):
            os.kill(int(process), signal.SIGKILL)
        end(nodes, succeeds=False)
        print(f"Node 1 was killed, and node 0 ended. last.ckpt is at step {saved_step(folder / 'broken')}.")
        end(launch(folder, "broken"), succeeds=True)
        require_same(folder / "whole", folder / "broken")
        print("Relaunched, the job ends identical to the unbroken one.")

        write_corpus(folder / "node1", pairs=299)
        messages = end(launch(folder, "unlike"), succeeds=False)
        if messages.count("hold different data") != 2:
            sys.exit(f"{messages}The nodes did not both report their different data")
        print("With different text, both nodes stop and say so.")


if __name__ == "__main__":
    main()
