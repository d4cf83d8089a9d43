"""Train on two hosts and under a real SLURM, and compare the runs with one on a single host. Linux only, as root.

    python scripts/checks/cluster.py [torchrun] [slurm]

The hosts are two network namespaces of this machine, joined by a virtual cable. Each has its own name and `/etc/hosts`,
and under torchrun its own text and cache. They share a kernel, a clock and a disk. Everything runs inside private
namespaces and a temporary folder, so the system's network, files and SLURM are left alone. It needs two cores, and on
Debian the packages `iproute2`, `slurm-wlm` and `munge`.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from toy_job import fit_flags, require_same, saved_step, wait_for_step, write_corpus

_LAUNCHERS = Path(__file__).resolve().parents[1] / "launch"
_PROGRAMS = {"torchrun": ["ip", "nsenter", "unshare"], "slurm": ["ip", "nsenter", "unshare", "munged", "slurmctld"]}
_ADDRESSES = {"host0": "192.0.2.1", "host1": "192.0.2.2"}
_STEPS = 45
_TIMEOUT = 600  # seconds

_SLURM_CONF = """\
ClusterName=check
SlurmctldHost=host0
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
NodeName=host[0-1] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def wait_until(condition: Callable[[], object], what: str) -> None:
    """Return once `condition()` holds."""
    deadline = time.monotonic() + _TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Timed out waiting for {what}")
        time.sleep(0.2)


class Host:
    """Namespaces for the network, the host name and the mounts. A sleeping process keeps them alive."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder / name
        write_corpus(self.folder)
        self.resolve_own_name(_ADDRESSES[name])
        setup = 'hostname "$0" && mount --bind "$1" /etc/hosts && ip link set lo up && echo ready && exec sleep inf'
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-c", setup, name, self.folder / "hosts"]
        self.holder = subprocess.Popen(command, stdout=subprocess.PIPE)
        if not self.holder.stdout.readline():
            sys.exit(f"Cannot make the namespaces of {name}")

    def resolve_own_name(self, address: str) -> None:
        """Write the file that this host sees as `/etc/hosts`."""
        addresses = {"localhost": "127.0.0.1"} | _ADDRESSES | {self.name: address}
        (self.folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in addresses.items()))

    def start(self, *command: object, log: Path | None = None, **environment: str) -> subprocess.Popen:
        """Start a command here. Its output goes to `log`, or else to a pipe."""
        enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts", "--mount", f"--wd={self.folder}"]
        with log.open("w") if log else contextlib.nullcontext(subprocess.PIPE) as output:
            return subprocess.Popen(
                [*enter, *map(str, command)],
                env=os.environ | environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                text=True,
            )

    def run(self, *command: object) -> str:
        """Return the output of a command, which must succeed."""
        return finish([self.start(*command)], succeeds=True)


def finish(processes: list[subprocess.Popen], succeeds: bool) -> str:
    """Wait for the processes, and return their output."""
    output = "".join(process.communicate(timeout=_TIMEOUT)[0] for process in processes)
    if any((process.returncode == 0) != succeeds for process in processes):
        sys.exit(f"{output}Unexpected exit statuses: {[process.returncode for process in processes]}")
    return output


def stop(process: subprocess.Popen) -> None:
    """End a daemon."""
    process.terminate()
    process.wait(_TIMEOUT)


@contextlib.contextmanager
def two_hosts(folder: Path) -> Iterator[list[Host]]:
    """Make the hosts, and connect their `eth0` interfaces."""
    hosts = [Host(name, folder) for name in _ADDRESSES]
    try:
        hosts[0].run(*f"ip link add name eth0 type veth peer name eth0 netns {hosts[1].holder.pid}".split())
        for host in hosts:
            host.run("ip", "address", "add", f"{_ADDRESSES[host.name]}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
        yield hosts
    finally:
        for host in hosts:
            stop(host.holder)


def flags(host: Host, run: Path) -> list[str]:
    """Return the flags of the job, with the host's own copy of the text."""
    return [*fit_flags("translation/tiny", host.folder, _STEPS), f"--out={run}"]


def torchrun(hosts: list[Host], run: Path, **environment: str) -> list[subprocess.Popen]:
    """Start one node on each host."""
    environment |= {"NODES": "2", "MAIN": f"{_ADDRESSES['host0']}:29500"}
    return [
        host.start(_LAUNCHERS / "torchrun.sh", *flags(host, run), NODE=str(node), **environment)
        for node, host in enumerate(hosts)
    ]


def kill_node(agent: subprocess.Popen) -> None:
    """Kill a torchrun agent and its ranks, unless it has ended."""
    if agent.poll() is None:
        ranks = Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()
        for process in (agent.pid, *map(int, ranks)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)


def check_torchrun(hosts: list[Host], folder: Path) -> None:
    """Run through `torchrun.sh`: unbroken, with a host killed, with Debian's hosts file, and with different text."""
    finish(torchrun(hosts, folder / "two-hosts"), succeeds=True)
    require_same(folder / "one-host", folder / "two-hosts")
    print("Two hosts: the same weights and metrics as on one.")

    nodes = torchrun(hosts, folder / "killed")
    wait_for_step(folder / "killed", 20, nodes[0])
    kill_node(nodes[1])
    require_message("have lost contact", finish(nodes, succeeds=False))
    step = saved_step(folder / "killed")
    finish(torchrun(hosts, folder / "killed"), succeeds=True)
    require_same(folder / "one-host", folder / "killed")
    print(f"Two hosts, one killed: the same after a relaunch from step {step}.")

    for host in hosts:
        host.resolve_own_name("127.0.1.1")
    nodes = torchrun(hosts, folder / "debian")
    wait_until(lambda: any(node.poll() is not None for node in nodes), "a node to fail")
    for node in nodes:
        kill_node(node)  # the one that only listens would wait out the timeout
    require_message("GLOO_SOCKET_IFNAME", finish(nodes, succeeds=False))
    finish(torchrun(hosts, folder / "debian", GLOO_SOCKET_IFNAME="eth0"), succeeds=True)
    require_same(folder / "one-host", folder / "debian")
    print("Two hosts with 127.0.1.1: the error names GLOO_SOCKET_IFNAME, and with it the run is the same.")
    for host in hosts:
        host.resolve_own_name(_ADDRESSES[host.name])

    write_corpus(hosts[1].folder, pairs=299)
    for node in torchrun(hosts, folder / "different"):
        require_message("hold different data", finish([node], succeeds=False))
    print("Two hosts with different text: both stop and say so.")
    write_corpus(hosts[1].folder)


def require_message(message: str, output: str) -> None:
    """Exit unless `output` holds `message`."""
    if message not in output:
        sys.exit(f"{output}The output lacks {message!r}")


@contextlib.contextmanager
def slurm(hosts: list[Host], folder: Path) -> Iterator[None]:
    """Run munge and SLURM's controller on the first host, and a node without GPUs on each."""
    folder.mkdir()
    (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would ask the system's systemd for a scope
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    with contextlib.ExitStack() as daemons:

        def start(host: Host, *command: str) -> None:
            daemons.callback(stop, host.start(*command, log=folder / f"{command[0]}-{host.name}.log"))

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start(hosts[0], "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, "munged")
        start(hosts[0], "slurmctld", "-D")
        for host in hosts:
            start(host, "slurmd", "-D")
        wait_until(lambda: hosts[0].run("sinfo", "--noheader", "--format=%D %t") == "2 idle\n", "SLURM's nodes")
        yield


class Job:
    """A job of `slurm.sh` with one rank on each host."""

    def __init__(self, host: Host, run: Path, *options: str) -> None:
        self._host = host
        self.log = run.with_suffix(".log")
        sbatch = ["sbatch", "--parsable", "--nodes=2", "--cpus-per-task=2", f"--output={self.log}", *options]
        self.id = host.run(*sbatch, _LAUNCHERS / "slurm.sh", *flags(host, run)).strip()

    def poll(self) -> str | None:
        """As a process's `poll`: return the job's state if it has ended, and otherwise `None`."""
        state = re.search(r"JobState=(\w+)", self._host.run("scontrol", "show", "job", self.id))[1]
        self.returncode = None if state in ("PENDING", "RUNNING", "COMPLETING") else state
        return self.returncode

    def wait(self) -> None:
        """Return once the job has succeeded."""
        wait_until(self.poll, f"job {self.id}")
        if self.poll() != "COMPLETED":
            sys.exit(f"{self.log.read_text()}The job ended as {self.poll()}")


def check_slurm(hosts: list[Host], folder: Path) -> None:
    """Run through `slurm.sh`: bound to cores, unbroken, and with the signal that precedes the time limit."""
    with slurm(hosts, folder / "slurm"):
        version = hosts[0].run("sinfo", "--version").strip()
        probe = folder / "count-cores"
        probe.write_text('#!/bin/sh\necho "cores: $(OMP_NUM_THREADS= nproc)"\n')
        probe.chmod(0o755)
        job = Job(hosts[0], folder / "bound", f"--export=ALL,SLURM_CPU_BIND=cores,PYTHON={probe}")
        job.wait()
        require_message("cores: 2\ncores: 2\n", job.log.read_text())
        print(f"{version}, --cpus-per-task 2: each rank is bound to two cores.")

        job = Job(hosts[0], folder / "job")
        job.wait()
        require_same(folder / "one-host", folder / "job")
        print(f"{version}, two nodes without GPUs: the same weights and metrics as on one host.")

        job = Job(hosts[0], folder / "requeued")
        wait_for_step(folder / "requeued", 5, job)
        hosts[0].run("scancel", "--batch", "--signal=USR1", job.id)
        job.wait()
        require_message("Stopped by SIGTERM", job.log.read_text())
        require_same(folder / "one-host", folder / "requeued")
        print(f"{version}, signalled as before the time limit: the same after a requeue.")


def check(names: list[str], folder: Path) -> None:
    """Run the checks. This is the first process of its namespace, so whatever it leaves running ends with it."""
    for name in [name for name in os.environ if name.startswith(("SLURM", "SBATCH", "SRUN", "GLOO"))]:
        del os.environ[name]
    os.environ.update(PYTHON=sys.executable, OMP_NUM_THREADS="1", LIT_SEQ_CACHE="cache", TMPDIR=str(folder))
    with two_hosts(folder) as hosts:
        fit = [sys.executable, "-m", "lit_seq", "fit", *flags(hosts[0], folder / "one-host")]
        hosts[0].run(*fit, "--trainer.devices=2")
        if "torchrun" in names:
            check_torchrun(hosts, folder)
        if "slurm" in names:
            check_slurm(hosts, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", default=list(_PROGRAMS), help="torchrun or slurm (default: both)")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)  # given once inside the namespaces
    options = parser.parse_args()
    if options.folder:
        check(options.checks, options.folder)
        return
    if not set(options.checks) <= _PROGRAMS.keys():
        parser.error("the checks are torchrun and slurm")
    if missing := {program for name in options.checks for program in _PROGRAMS[name] if not shutil.which(program)}:
        parser.error(f"not installed: {', '.join(sorted(missing))}")
    if os.geteuid() != 0:
        parser.error("making namespaces needs root")
    with tempfile.TemporaryDirectory() as folder:
        unshare = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
        sys.exit(subprocess.call([*unshare, sys.executable, "-u", __file__, *options.checks, f"--folder={folder}"]))


if __name__ == "__main__":
    main()
