"""Wrote `release-0.2.0/`, with commit ceae7c5: `python -m tests.promises.record_0_2_0`. It overwrites nothing.

The runs use what that release added. Each `NAME.tar.xz` holds a generated corpus, the folder `run` as `lit-seq fit`
left it when SIGTERM came halfway, and the `exports` of its model. `NAME.json` holds what each of them gave then, and
what the model gave once the release had finished the run. The model that a run started from is not kept.
"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import torch

import lit_seq
from lit_seq.cli.main import run
from tests import toys
from tests.promises.record_release import LINES, QUIET, pack, progress, resume, stopped_at, translated
from tests.promises.release_runs import part

FOLDER = Path(__file__).parent / "release-0.2.0"

_SHAPE = {"encoder_layers": 1, "decoder_layers": 1, "heads": 2, "feed_forward": 8, "dropout_warmup": 0}
_SGD = part("SGD", lr=0.5, clip=1.0)
_FILES = {"train": "train", "valid": "valid", "source": "de", "target": "en"}


def _translator(kind="Translator", dim=8, dropout=0.0, optimizer=_SGD, **settings):
    return part(kind, network=part("Transformer", dim=dim, dropout=dropout, **_SHAPE), optimizer=optimizer, **settings)


def _pairs(**settings):
    return part("ParallelDataModule", **{"tokenizer": part("Words"), "batch_size": 8} | settings)


def _run(model, data, steps=12, **others):
    trainer = {"max_steps": steps, "val_check_interval": steps // 2}
    return {"model": model, "data": data, "trainer": trainer} | others


def _fine_tuning(init_from, data, **others):
    return _run(None, {"init_args": data}, init_from=init_from, **others)


RUNS = {
    "both-ways": _run(
        _translator(
            dim=16,
            optimizer=part("AdamW", lr=0.02, weight_decay=0.1),
            add_ons=[part("DropoutCap"), part("WeightDecayCap"), part("SearchTuning", lines=4)],
        ),
        _pairs(**_FILES, both_ways=True, tokenizer=part("SentencePiece", size=320), batch_size=30),
        steps=120,
    ),
    "several-languages": _run(
        _translator(),
        _pairs(pairs=[_FILES, _FILES | {"target": "fr"}], temperature=2.0),
    ),
    "back-translation": _run(_translator(), _pairs(**_FILES, monolingual="text.en", monolingual_ratio=1.0)),
    "back-translation-confidence": _run(
        _translator("SelfPacedTranslator", dropout=0.01, pacing=part("BackTranslationConfidence", samples=2)),
        _pairs(**_FILES, monolingual="text.en", monolingual_ratio=1.0),
    ),
    "columns": _run(
        _translator(),
        _pairs(train="train.tsv", valid="valid.tsv", source=["de", "tags"], tags=["tags"], target="en"),
    ),
    "factors": _run(_translator(), _pairs(**_FILES, factors="pos")),
    "extended-vocabulary": _fine_tuning("parent", _FILES | {"source": "ru"}, extend_vocabulary=True),
    "composed-words": _run(
        part(
            "LanguageModel",
            network=part("LSTM", dim=4, dropout=0.0),
            embeddings=part("ComposedEmbeddings", size=40),
            optimizer=_SGD,
        ),
        part("BPTTDataModule", train="train.de", valid="valid.de", tokenizer=part("Words"), batch_size=3, bptt=6),
    ),
    "t5-lora": _fine_tuning("hf:t5", _FILES | {"source_prefix": "say: ", "batch_size": 8}),
    "gpt2-lora": _fine_tuning("hf:gpt2", {"train": "train.de", "valid": "valid.de", "batch_size": 8}),
}
EXPORTS = {
    "both-ways": ["checkpoint", "ctranslate2", "tokenizers"],
    "t5-lora": ["checkpoint", "ctranslate2", "transformers"],
    "gpt2-lora": ["checkpoint", "transformers"],
}
_LORA = ["--model.network.lora=2", "--model.network.dropout=0", "--model.optimizer.lr=0.02"]


def _cyrillic(lines):
    return [line.translate(str.maketrans("aeo", "аео")) for line in lines]


def _uses(name):
    """Return the sources, the targets and the options of each direction that a run has learned."""
    forwards = LINES, translated(LINES)
    match name:
        case "both-ways" | "back-translation" | "back-translation-confidence":
            return [(*forwards, {}), (translated(LINES), LINES, {"to": "de"})]
        case "several-languages":
            return [(*forwards, {"to": "en"}), (LINES, [line.upper() for line in LINES], {"to": "fr"})]
        case "columns":
            return [([(line, _tags(line)) for line in LINES], translated(LINES), {})]
        case "factors":
            return [([(line, _labels(line)) for line in LINES], translated(LINES), {})]
        case "extended-vocabulary":
            return [(_cyrillic(LINES), translated(LINES), {})]
    return [(*forwards, {})]


def outputs(name, path):
    """What a model makes of `LINES` in each of its directions: numbers, and text."""
    model = lit_seq.load(path)
    scores, text = [], []
    if isinstance(model, lit_seq.LanguageModel):
        scores += model.score(LINES)
        text.append(model.generate("ant", 5, temperature=0))
    else:
        for sources, targets, options in _uses(name):
            scores += model.score(sources, targets, **options)
            text += model.translate(sources, beam=1, max_length=5, **options)
    return {"numbers": [number for score in scores for number in score["token_log_probs"]], "text": text}


def export_outputs(name, form):
    """The same for an export, as far as its form allows."""
    folder = f"exports/{form}"
    if form == "tokenizers":
        tokenizer = lit_seq.SentencePiece(file=f"{folder}/source.model")
        tokenizer.fit([])
        return {"numbers": [index for ids in tokenizer.encode(LINES) for index in ids], "text": []}
    if form == "ctranslate2":
        model = lit_seq.load(folder)
        found = [
            translation
            for sources, _, options in _uses(name)
            for translation in model.search(sources, beam=1, max_length=5, **options)
        ]
        return {"numbers": [line["log_prob"] for line in found], "text": [line["text"] for line in found]}
    return outputs(name, f"hf:{folder}" if form == "transformers" else folder)


def _tags(line):
    return "N;PL" if " " in line else "N;SG"


def _labels(line):
    return " ".join("AB"[word > "e"] for word in line.split())


def _write_corpus():
    for split, lines in {"train": toys.lines(60), "valid": toys.lines(4, seed=1)}.items():
        rows = [f"{line}\t{_tags(line)}\t{target}" for line, target in zip(lines, translated(lines), strict=True)]
        files = {
            "de": lines,
            "en": translated(lines),
            "fr": [line.upper() for line in lines],
            "ru": _cyrillic(lines),
            "pos": map(_labels, lines),
            "tsv": ["de\ttags\ten", *rows],
        }
        for extension, text in files.items():
            Path(f"{split}.{extension}").write_text("\n".join(text) + "\n", "utf-8")
    Path("text.en").write_text("\n".join(translated(toys.lines(60, seed=2))) + "\n")


def _fit(settings, out, *flags):
    Path("settings.yaml").write_text(json.dumps({key: value for key, value in settings.items() if value}))
    run(["fit", "--config", "settings.yaml", "--out", out, *flags, *QUIET])


def _record(name):
    from tests.pretrained import families

    settings = RUNS[name]
    start = settings.get("init_from", "")
    _write_corpus()
    corpus = list(Path().iterdir())
    if start == "parent":
        _fit(_run(_translator(), _pairs(**_FILES, tokenizer=part("SentencePiece", size=320))), start)
    elif start:
        families.make(start.removeprefix("hf:"), Path(start.removeprefix("hf:")))
    with stopped_at(settings["trainer"]["max_steps"] // 2):
        _fit(settings, "run", *_LORA if start.startswith("hf:") else [])
    if start:
        shutil.rmtree(start.removeprefix("hf:"))
    for form in EXPORTS.get(name, []):
        lit_seq.export("run/last.ckpt", f"exports/{form}", form)
    pack(FOLDER / f"{name}.tar.xz", [*corpus, Path("run"), *Path().glob("exports")])
    expected = {
        "best": outputs(name, "run"),
        "stopped": outputs(name, "run/last.ckpt") | progress(),
        "exports": {form: export_outputs(name, form) for form in EXPORTS.get(name, [])},
    }
    resume()
    return expected | {"finished": outputs(name, "run/last.ckpt") | progress()}


def main():
    FOLDER.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    for name in RUNS:
        if not (file := FOLDER / f"{name}.json").exists():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                file.write_text(json.dumps(_record(name)) + "\n")
    if not (file := FOLDER / "classes.json").exists():
        classes = [name for name in lit_seq.__all__ if isinstance(getattr(lit_seq, name), type)]
        file.write_text(json.dumps(classes) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LIT_SEQ_CACHE"]:
        main()
