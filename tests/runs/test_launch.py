"""The launch scripts, with stand-ins for the commands that they start."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from torch.distributed.run import parse_args

SCRIPT = Path(__file__).parents[2] / "scripts/launch/slurm.sh"

_NEAR_THE_LIMIT = """
trap 'echo saved >> log; exit 143' TERM
echo $$ > step
kill -USR1 $PPID
for _ in $(seq 600); do sleep 0.05; done
"""


def _run_job(folder, srun, **variables):
    """Run `slurm.sh` as SLURM would, and return the finished process. The stand-ins write to `log`."""
    commands = {
        "srun": f'echo "$@" >> log\n{srun}',
        "scancel": "kill -TERM $(cat step)",
        "scontrol": 'echo "$@" >> log',
    }
    for name, body in commands.items():
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS_PER_NODE": "4"}
    environment = slurm | variables | {"PATH": f"{folder}:{os.environ['PATH']}"}
    command = [SCRIPT, "--out", "run"]
    return subprocess.run(command, cwd=folder, env=environment, timeout=60, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("job", "status", "after"), [("exit 0", 0, []), ("exit 2", 2, []), (_NEAR_THE_LIMIT, 143, ["saved", "requeue 7"])]
)
def test_a_job_is_requeued_only_when_it_has_saved_for_the_time_limit(job, status, after, tmp_path):
    assert _run_job(tmp_path, job).returncode == status
    started, *rest = (tmp_path / "log").read_text().splitlines()
    assert started.endswith("fit --out run --ckpt_path last --trainer.num_nodes 2 --trainer.devices 4")
    assert rest == after


def test_srun_is_given_the_cores_that_sbatch_was_given(tmp_path):
    _run_job(tmp_path, "exit 0", SLURM_CPUS_PER_TASK="6")
    assert "--cpus-per-task=6" in (tmp_path / "log").read_text().partition(" -m ")[0].split()


def test_a_job_asks_for_no_gpu_of_its_own_accord_and_says_when_it_has_none(tmp_path):
    assert not re.search(r"^#SBATCH.*(gpu|gres)", SCRIPT.read_text(), re.MULTILINE)
    assert "--gpus-per-node" in _run_job(tmp_path, "exit 0").stderr
    assert _run_job(tmp_path, "exit 0", SLURM_JOB_GPUS="0").stderr == ""


def test_torchrun_leaves_every_flag_to_fit(tmp_path):
    (python := tmp_path / "python").write_text('#!/bin/bash\nprintf "%s\\n" "$@"\n')
    python.chmod(0o755)
    flags, environment = ["--monitor", "val_bleu", "--out", "my run"], os.environ | {"PYTHON": python, "NODES": "2"}
    started = subprocess.check_output([SCRIPT.with_name("torchrun.sh"), *flags], env=environment, text=True)
    torchrun = parse_args(started.splitlines()[2:])
    assert (torchrun.nnodes, torchrun.module, torchrun.training_script) == ("2", True, "lit_seq")
    assert torchrun.training_script_args[:5] == ["fit", *flags]
