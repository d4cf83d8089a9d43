"""The model card: what a model is, what it was trained on, how good it is, and how to use it."""

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lit_seq
from lit_seq.errors import require
from lit_seq.messages import counted
from lit_seq.readers.languages import language_name
from lit_seq.special_ids import EOS
from lit_seq.tokenization.tagged import untagged
from lit_seq.translation.languages import offered_directions

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

CARD_FILE = "README.md"
_MOST_LISTED = 20
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_TITLES = {"Translator": "Translator", "LanguageModel": "Language model", "SentenceEmbedder": "Sentence embedder"}


def info(model: Any) -> str:
    """Return the model card, in Markdown, of a model or of anything that `lit_seq.load` opens or `export` writes."""
    if isinstance(model, str | os.PathLike):
        folder = Path(model).expanduser()
        is_export = any((folder / name).is_file() for name in ("model.bin", "source.vocab", "model.safetensors"))
        is_export |= (folder / "best.ckpt").is_file() and not (folder / "config.yaml").exists()
        if not is_export or not (folder / CARD_FILE).is_file():
            return info(lit_seq.load(model))
    elif not hasattr(model, "provenance"):
        folder = model.folder
    else:
        return card_of(model, "checkpoint")
    require((folder / CARD_FILE).is_file(), f"{folder} holds no model card. Export the model again.")
    return (folder / CARD_FILE).read_text("utf-8", "replace")


def card_of(model: "Task", form: str) -> str:
    """Write the card of a model that is exported in a `form`."""
    title = next((_TITLES[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _TITLES), "Model")
    facts = [f"| {name} | {text} |" for name, text in _facts(model).items() if text]
    sections = [f"# {title}", "\n".join(["| | |", "| --- | --- |", *facts]), "## Scores", *_scores(model)]
    return "\n\n".join([*sections, "## Use", *_use(model, form)]) + "\n"


def _text(text: str) -> str:
    """Keep a user's text from being read as Markdown or HTML."""
    return _MARKDOWN.sub(lambda sign: f"\\{sign[0]}", " ".join(str(text).split()))


def _facts(model: "Task") -> dict[str, str]:
    vocabulary, size = model.bound, sum(weight.numel() for weight in model.parameters())
    origin = vocabulary.architecture and base_name(model.network.name)
    tokenizers = (f"{len(each):,} tokens ({type(untagged(each)).__name__})" for each in vocabulary.tokenizers)
    return {
        "Languages": _languages(model) if hasattr(model, "translate") else "",
        "Source columns": _text(", ".join(vocabulary.source.columns)),
        "Network": f"{_text(origin or type(model.network).__name__)}, {size:,} parameters",
        "Vocabulary": " and ".join(tokenizers),
        "Fine-tuned on" if model.fine_tuning_lr else "Trained on": _data(model),
        "Written by": f"lit_seq {lit_seq.__version__}",
    }


def base_name(name: str) -> str:
    """Return a pretrained model's name on the hub, or the last part of its path."""
    is_local = name.startswith(("/", ".", "~")) or name.count("/") > 1 or Path(name).is_dir()
    return Path(name).name if is_local else name


def _languages(model: "Task") -> str:
    pairs = list(offered_directions(model.named_vocabulary))
    if pairs == [("source", "target")]:
        return "not recorded"
    if len(pairs) > _MOST_LISTED:
        return f"{len({name for pair in pairs for name in pair})} languages, in {len(pairs):,} directions"

    def named(name: str) -> str:
        return _text(name if language_name(name) == name else f"{language_name(name)} ({name})")

    return ", ".join(f"{named(source)} → {named(target)}" for source, target in pairs)


def _data(model: "Task") -> str:
    known, counts = model.provenance, model.bound.counts
    if "examples" not in known and (model.bound.architecture or model.fine_tuning_lr):
        return "not recorded" + "; see the original model's card" * bool(model.bound.architecture)
    examples = counted(known.get("examples", counts[EOS]), model.reads[0].unit)
    steps = f", for {counted(known['steps'], 'step')}" if known.get("steps") else ""
    return f"{examples} ({known.get('tokens', sum(counts)):,} tokens){steps}"


def _scores(model: "Task") -> list[str]:
    known = model.provenance
    if not (scores := known.get("scores")):
        return ["None is recorded for these weights. `lit-seq test --ckpt_path MODEL --data.test FILE` measures them."]
    signatures = known.get("signatures", {})
    rows = [
        f"| {_text(name)} | {value:.4g} | {_text(signatures.get(name.rpartition('_')[2], ''))} |"
        for name, value in scores.items()
    ]
    size = f" of {counted(known['validated'], model.reads[0].unit)}" if "validated" in known else ""
    earlier = (
        f", at step {known['scored_at']:,}" if known["scored_at"] != known.get("steps", known["scored_at"]) else ""
    )
    beam = f", with a beam of {model.valid_beam}" if hasattr(model, "valid_beam") else ""
    return [
        f"On the run's validation set{size}{earlier}{beam}. Other text may score lower.",
        "\n".join(["| Score | Value | Signature |", "| --- | ---: | --- |", *rows]),
    ]


def _use(model: "Task", form: str) -> list[str]:
    translates, name = hasattr(model, "translate"), "hf:MODEL" if form == "transformers" else "MODEL"
    if form == "tokenizers":
        return ["This folder holds only the tokenizers. Give one to a new run with `--data.tokenizer.file`."]
    if form == "ctranslate2" and not translates:
        return ["Open this folder with `ctranslate2.Generator`."]
    extras = ["ctranslate2"] * (form == "ctranslate2") + ["transformers"] * bool(model.bound.architecture)
    command = f"lit-seq {model.next_command.format(model=name)}"
    if translates:
        told = next(iter(offered_directions(model.bound).values())).given()
        command += "".join(f" --{key.replace('_', '-')} {shlex.quote(value)}" for key, value in told.items())
    lines = [" ".join(command.split("\n")), *[f"lit-seq serve {name}"] * translates]
    needs = f", with the extra {' and '.join(f'`{each}`' for each in extras)}" if extras else ""
    return [
        f"Install lit_seq{needs}, and put the path of this model for `MODEL`. "
        f'In Python, `lit_seq.load("{name}")` opens it.',
        "\n".join(f"    {line}" for line in lines),
    ]
