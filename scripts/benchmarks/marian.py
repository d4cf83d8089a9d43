"""Marian as a contestant: its command line and its log."""

import re
from collections.abc import Callable
from pathlib import Path

import sentencepiece
from corpus import SOURCE, TARGET, TRAIN, VALID, read_lines
from harness import CORES, WORKERS, Process, ctranslate2_python, environment, run
from progress import Interval
from shapes import LABEL_SMOOTHING, Shape

REQUIREMENT = "pymarian==1.12.42"
PROGRESS = re.compile(r"Up\. (\d+) .* Time ([\d.]+)s : ([\d.]+) words/s")


def parse_progress(line: str) -> Interval | None:
    """Return what a line of the log reports, if it is a progress line."""
    match = PROGRESS.search(line)
    return Interval(int(match[1]), float(match[2]), float(match[2]) * float(match[3])) if match else None


def intervals(process: Process) -> list[Interval]:
    """Return the progress lines of a training run."""
    return [interval for _, line in process.lines if (interval := parse_progress(line))]


def train(
    pieces: Path,
    shape: Shape,
    folder: Path,
    device: str,
    precision: str,
    flags: str,
    validate: bool = False,
    threads: int = CORES,
    until: Callable[[float, str], bool] | None = None,
) -> Process:
    """Train a pre-norm Transformer with Adam.

    Args:
        pieces: The cut corpus.
        shape: The model.
        folder: Where the checkpoints and the log go.
        device: `cpu` or `cuda`.
        precision: Marian has only float32 on a CPU, and float16 as its mixed precision on a GPU.
        flags: More of Marian's flags, such as the batch size and the learning rate.
        validate: Whether to log the validation loss at the end.
        threads: CPU threads. The batch is shared among them.
        until: See `harness.run`. Marian saves `model.npz` before it stops.
    """
    common = f"""
        --type transformer --dim-emb {shape.dim} --enc-depth {shape.encoder_layers} --dec-depth {shape.decoder_layers}
        --transformer-heads {shape.heads} --transformer-dim-ffn {shape.feed_forward_dim}
        --transformer-ffn-activation relu --tied-embeddings-all
        --transformer-preprocess n --transformer-postprocess da --transformer-postprocess-top n
        --transformer-dropout {shape.dropout} --transformer-dropout-attention {shape.inner_dropout}
        --transformer-dropout-ffn {shape.inner_dropout} --label-smoothing {LABEL_SMOOTHING}
        --maxi-batch 1000 --max-length 200 --shuffle-in-ram --sync-sgd
        --cost-type ce-mean-words --optimizer-params 0.9 0.98 1e-9 --clip-norm 0
    """
    if device == "cpu":
        hardware = f"--cpu-threads {threads} --workspace 256"  # the workspace grows by itself when it must
    else:
        hardware = "--devices 0 --workspace 4096" + ("" if precision == "32-true" else " --fp16")
    command = [
        *(environment("marian", REQUIREMENT) / "pymarian", "train", "--model", folder / "model.npz"),
        *("--train-sets", pieces / f"{TRAIN}.{SOURCE}", pieces / f"{TRAIN}.{TARGET}"),
        *("--vocabs", pieces / "pieces.txt", pieces / "pieces.txt"),
        *f"{common} {hardware} {flags}".split(),
    ]
    if validate:
        command += ["--valid-sets", pieces / f"{VALID}.{SOURCE}", pieces / f"{VALID}.{TARGET}"]
        command += ["--valid-metrics", "ce-mean-words"]
    return run(command, folder / "log.txt", until=until)


def translate(checkpoint: Path, pieces: Path, split: str, device: str, length_penalty: float) -> list[str]:
    """Translate a split with a beam of 5 in CTranslate2, which gets more BLEU than Marian's own decoder."""
    output = checkpoint.with_suffix(".txt")
    files = [checkpoint, pieces / "pieces.txt", pieces / f"{split}.{SOURCE}", output]
    command = [ctranslate2_python(), WORKERS / "marian_translate.py", *files, device, CORES, length_penalty]
    run(command, checkpoint.with_suffix(".log"))
    tokenizer = sentencepiece.SentencePieceProcessor(str(pieces / "pieces.model"))
    return [tokenizer.decode_pieces(line.split()) for line in read_lines(output.parent, output.name)]
