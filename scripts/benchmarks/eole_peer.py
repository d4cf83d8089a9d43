"""Eole as a contestant: its configuration and its log."""

import re
from pathlib import Path

import yaml
from corpus import SOURCE, TARGET, TRAIN, read_lines, write_lines
from harness import Process, environment, run
from progress import Interval
from shapes import BATCH_TOKENS, LABEL_SMOOTHING, Shape

REQUIREMENTS = ("torch==2.13.0", "eole==0.6.4", "aiohttp")  # Eole imports aiohttp without requiring it
DTYPES = {"32-true": "fp32", "bf16-mixed": "bf16", "16-mixed": "fp16"}
PROGRESS = re.compile(r"Step +(\d+)/.* bsz: *\d+/ *(\d+)/.*/ *(\d+) tok/s")


def intervals(process: Process) -> list[Interval]:
    """Return the progress lines of a training run."""
    found: list[Interval] = []
    for _, line in process.lines:
        if match := PROGRESS.search(line):
            step, batch_tokens, speed = map(int, match.groups())
            tokens = batch_tokens * (step - (found[-1].step if found else 0))
            found.append(Interval(step, tokens / speed, tokens))
    return found


def train(pieces: Path, shape: Shape, folder: Path, device: str, precision: str, steps: int, seed: int) -> Process:
    """Train a pre-norm Transformer with Adam for `steps` steps, reporting every ten."""
    write_lines(folder / "vocabulary.txt", read_lines(pieces, "pieces.txt")[2:])  # Eole adds its own special tokens
    sides = {"path_src": str(pieces / f"{TRAIN}.{SOURCE}"), "path_tgt": str(pieces / f"{TRAIN}.{TARGET}")}
    config = {
        "data": {"corpus_1": sides},
        "src_vocab": str(folder / "vocabulary.txt"),
        "share_vocab": True,
        "seed": seed,
        "report_every": 10,
        "model": {
            "architecture": "transformer",
            "hidden_size": shape.dim,
            "heads": shape.heads,
            "transformer_ff": shape.feed_forward_dim,
            "encoder": {"layers": shape.encoder_layers},
            "decoder": {"layers": shape.decoder_layers},
            "embeddings": {"word_vec_size": shape.dim, "position_encoding_type": "SinusoidalInterleaved"},
            "share_embeddings": True,
            "share_decoder_embeddings": True,
        },
        "training": {
            "model_path": str(folder / "model"),
            "gpu_ranks": [0] if device == "cuda" else [],
            "compute_dtype": DTYPES[precision],
            "train_steps": steps,
            "save_checkpoint_steps": 0,
            "batch_type": "tokens",
            "batch_size": BATCH_TOKENS,
            "normalization": "tokens",
            "bucket_size": 32768,
            "num_workers": 2 if device == "cuda" else 0,  # on a CPU, loaders would take cores and memory from training
            "optim": "adam",
            "adam_beta2": 0.98,
            "learning_rate": 5e-4,
            "max_grad_norm": 0,
            "param_init_method": "xavier_uniform",
            "dropout": [shape.dropout],
            "attention_dropout": [shape.inner_dropout],
            "label_smoothing": LABEL_SMOOTHING,
            "log_attention_entropy": False,  # on by default, and it costs time
        },
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = [environment("eole", *REQUIREMENTS) / "eole", "train", "--config", folder / "config.yaml"]
    return run(command, folder / "log.txt")
