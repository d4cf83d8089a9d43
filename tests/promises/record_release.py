"""Wrote `release-0.1.0/`, with that release: `python -m tests.promises.record_release`. It overwrites nothing.

Each `NAME.tar.xz` holds a corpus and the folder `run`, as `lit-seq fit` left it when SIGTERM came halfway.
`NAME.json` holds what that model gave then, and what it gave once the release had finished the run.
"""

import contextlib
import itertools
import json
import math
import os
import signal
import tarfile
import tempfile
from pathlib import Path

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import lit_seq
from lit_seq.cli.main import run
from tests import toys
from tests.promises import release_runs
from tests.runs import harness

FOLDER = Path(__file__).parent / "release-0.1.0"
LINES = ["ant bee", "cat hen dog", "fox"]
QUIET = ["--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.enable_progress_bar=false"]


def translated(lines):
    """The target language spells each word backwards."""
    return [" ".join(word[::-1] for word in line.split()) for line in lines]


def outputs(file):
    """What a checkpoint's model makes of `LINES`: numbers, and text."""
    model = lit_seq.load(file)
    if isinstance(model, lit_seq.SentenceEmbedder):
        return {"numbers": model.embed(LINES).ravel().tolist(), "text": []}
    if isinstance(model, lit_seq.LanguageModel):
        scores, text = model.score(LINES), [model.generate("ant", 5, temperature=0)]
        text += model.tag(LINES) if Path("tags.conll").exists() else []
    else:
        scores, text = model.score(LINES, translated(LINES)), model.translate(LINES, beam=1, max_length=5)
    return {"numbers": [each for score in scores for each in score["token_log_probs"]], "text": text}


def adapted_losses(file):
    """A language model's test loss with each of its adaptations."""
    (scores,) = toys.trainer().test(lit_seq.load(file), toys.text_data(test=LINES * 4), verbose=False)
    return {name: math.log(value) for name, value in scores.items() if name.startswith("test_perplexity/")}


def resume():
    """Finish the run in the working folder, as its user would."""
    run(["fit", "--out", "run", "--ckpt_path", "last", *QUIET])


def progress():
    """How far the run in the working folder has come."""
    return {"step": harness.read("run/last.ckpt")["global_step"], "validated": harness.validated_steps(Path("run"))}


def _write_corpus(tagged):
    for split, lines in {"train": toys.lines(60), "valid": toys.lines(4, seed=1)}.items():
        Path(f"{split}.de").write_text("\n".join(lines) + "\n")
        Path(f"{split}.en").write_text("\n".join(translated(lines)) + "\n")
    if tagged:
        sentences = ("".join(f"{word} {'AB'[word > 'e']}\n" for word in line.split()) for line in toys.lines(10))
        Path("tags.conll").write_text("\n".join(sentences))


def _fit(settings, *flags):
    _write_corpus(tagged="tags.conll" in str(settings))
    Path("settings.yaml").write_text(json.dumps(settings))
    run(["fit", "--config", "settings.yaml", "--out", "run", *flags, *QUIET])


@contextlib.contextmanager
def stopped_at(step):
    """Send SIGTERM from a hook of torch's, since a callback would be recorded among the run's settings."""
    steps = itertools.count(1)

    def stop(*_):
        if next(steps) == step:
            signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(stop), pytest.raises(SystemExit, match="143"):
        yield


def pack(file, paths):
    """Write an archive that says nothing of who made it, or when."""

    def anonymous(member):
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(file, "x:xz") as archive:
        for path in sorted(paths):
            archive.add(path, filter=anonymous)


def _record_run(name):
    settings = release_runs.RUNS[name]
    with stopped_at(settings["trainer"]["max_steps"] // 2):
        _fit(settings, *release_runs.FLAGS.get(name, []))
    pack(FOLDER / f"{name}.tar.xz", set(Path().iterdir()) - {Path("settings.yaml")})
    expected = {"stopped": outputs("run/last.ckpt") | progress(), "best": outputs("run")}
    if "adaptations" in settings["model"]["init_args"]:
        expected["adapted"] = adapted_losses("run/last.ckpt")
    resume()
    return expected | {"finished": outputs("run/last.ckpt") | progress()}


def _record_export(name):
    _fit(release_runs.EXPORTED)
    run(["export", "run/last.ckpt", "--to", "ctranslate2", "--out", "exported"])
    pack(FOLDER / f"{name}.tar.xz", ["exported"])
    return {f"beam {beam}": lit_seq.load("exported").translate(LINES, beam=beam) for beam in (1, 5)}


def _record_classes(name):
    return [each for each in lit_seq.__all__ if isinstance(getattr(lit_seq, each), type)]


def main():
    FOLDER.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    recorders = dict.fromkeys(release_runs.RUNS, _record_run)
    for name, record in (recorders | {"ctranslate2": _record_export, "classes": _record_classes}).items():
        if not (file := FOLDER / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                file.write_text(json.dumps(record(name)) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LIT_SEQ_CACHE"]:
        main()
