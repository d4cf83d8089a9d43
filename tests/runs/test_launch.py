"""The launch scripts, with stand-ins for the commands that they start."""

import os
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


@pytest.mark.parametrize(
    ("job", "status", "after"), [("exit 0", 0, []), ("exit 2", 2, []), (_NEAR_THE_LIMIT, 143, ["saved", "requeue 7"])]
)
def test_a_job_is_requeued_only_when_it_has_saved_for_the_time_limit(job, status, after, tmp_path):
    commands = {"srun": f'echo "$@" >> log\n{job}', "scancel": "kill -TERM $(cat step)", "scontrol": 'echo "$@" >> log'}
    for name, body in commands.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS_PER_NODE": "4"}
    environment = slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert subprocess.run([SCRIPT, "--out", "run"], cwd=tmp_path, env=environment, timeout=60).returncode == status
    started, *rest = (tmp_path / "log").read_text().splitlines()
    assert started.endswith("fit --out run --ckpt_path last --trainer.num_nodes 2 --trainer.devices 4")
    assert rest == after


def test_torchrun_leaves_every_flag_to_fit(tmp_path):
    (python := tmp_path / "python").write_text('#!/bin/bash\nprintf "%s\\n" "$@"\n')
    python.chmod(0o755)
    flags, environment = ["--monitor", "val_bleu", "--out", "my run"], os.environ | {"PYTHON": python, "NODES": "2"}
    started = subprocess.check_output([SCRIPT.with_name("torchrun.sh"), *flags], env=environment, text=True)
    torchrun = parse_args(started.splitlines()[2:])
    assert (torchrun.nnodes, torchrun.module, torchrun.training_script) == ("2", True, "lit_seq")
    assert torchrun.training_script_args[:5] == ["fit", *flags]
