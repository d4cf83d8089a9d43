"""`translation/auto`: measure the corpus and the machine, and turn the choices of `auto_rule` into a model and data."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from joblib import cpu_count as usable_cores
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Timer

from lit_seq.data.cache import cached_json, code_version
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.data.prepare import Texts, read_texts, with_progress
from lit_seq.data.splicing import regularity
from lit_seq.data.word_lists import is_word_list
from lit_seq.errors import require, say
from lit_seq.part import build
from lit_seq.training.advice import Advice
from lit_seq.training.loop import allowed_seconds, callbacks_of
from lit_seq.training.trainer_settings import as_duration
from lit_seq.translation.auto_rule import Choice, CorpusFacts, Limits, choose
from lit_seq.translation.translator import Translator

_CLASSES = {"network": "Transformer", "optimizer": "Muon", "schedule": "Linear", "tokenizer": "SentencePiece"}
_SAMPLED_PAIRS = 500
_BYTES_PER_SUBWORD = 4.5
_MIN_REGULARITY = 0.5  # pronunciations have over 0.7; sums, sorted letters and translated words have under 0.15
_GPU_SPEED = 50  # an estimate: no GPU has been timed
_MAX_CORES = 16


def auto(
    trainer: Trainer, model: Mapping[str, Any] | None = None, **data: Any
) -> tuple[Translator, ParallelDataModule]:
    """Return a translator and its data, with the settings that suit the corpus and the Trainer's budget and devices.

    Each choice is printed with its reason. The Trainer gets the `Advice` callback, and a budget if it has none.

    Args:
        trainer: The Trainer that will fit them.
        model: Arguments of `Translator` to use in the place of chosen ones, such as `{"optimizer": AdamW()}`.
        **data: The arguments of `ParallelDataModule`, such as `train`, `source` and `target`. They too win.
    """
    require(isinstance(trainer, Trainer), "auto needs the Trainer first, as in auto(Trainer(), train='pairs.tsv').")
    given = {"model": dict(model or {}), "data": data}
    dotted = {f"{part}.{name}": given[part][name] for part in given for name in given[part]}
    speed = machine_speed(trainer.strategy.root_device, trainer.num_devices, trainer.num_nodes, trainer.precision)
    limits = Limits(speed, allowed_seconds(trainer), max(trainer.max_steps, 0), max(trainer.max_epochs or 0, 0))
    config = as_config(announced(choose(measure(ParallelDataModule(**data)), limits), dotted))
    arguments = {part: build(config.get(part, {}).get("init_args", {})) | given[part] for part in given}

    translator = Translator(**arguments["model"])
    translator.monitor = config["monitor"]
    callbacks: Any = trainer.callbacks  # type: ignore[attr-defined]
    if "trainer" in config:
        callbacks.append(Timer(as_duration("max_time", config["trainer"]["max_time"])))
    if not callbacks_of(trainer, Advice):
        callbacks.append(Advice())
    return translator, ParallelDataModule(**arguments["data"])


def machine_speed(device: torch.device, devices: int, nodes: int, precision: str) -> float:
    """Estimate the speed of training, in units of one Zen 3 core. Nothing is timed, so all ranks and runs agree."""
    if device.type == "cuda":
        return _GPU_SPEED * devices * nodes
    return nodes * min(usable_cores(), _MAX_CORES) ** 0.7 * (1.5 if precision.startswith("bf16") else 1)


def measure(data: ParallelDataModule) -> CorpusFacts:
    """Survey the training pairs, in one pass that is cached."""
    sections = [section for section in data.sections("train") if not section.is_reverse]
    text = data.training_text
    is_forward = [not section.is_reverse for section in data.sections("train")]
    in_list = text.entries[[is_forward[number] for number in text.section_numbers.tolist()]].tolist()

    def survey() -> dict[str, Any]:
        stride = 1 + in_list.count(False) // _SAMPLED_PAIRS
        sample, alphabet, size, sentences = [], set[str](), 0, itertools.count()
        pairs = with_progress(read_texts([corpus for section in sections for corpus in section.corpora]), "Measuring")
        for (source, target, *_), is_entry in zip(pairs, in_list, strict=True):
            alphabet.update(source, target)
            size += len(target.encode(errors="replace")) + 1
            if not is_entry and next(sentences) % stride == 0 and source and target:
                sample.append((source, target))
        facts = {"pairs": len(in_list), "tokens": size / _BYTES_PER_SUBWORD, "alphabet": len(alphabet)}
        return facts | (_of_words(sample, len(in_list)) if is_word_list(sample) else {})

    facts = cached_json("auto", [code_version(Path(__file__)), text.key], survey)
    has_target_tokenizer = data.hparams["target_tokenizer"] is not None
    return CorpusFacts(**facts)._replace(
        tokens=max(1, int(float(f"{facts['tokens']:.2g}"))),
        is_reversible=not (data.columns or has_target_tokenizer),
        is_monotonic=facts.get("is_monotonic", False) and not data.columns,
        has_monolingual=data.has("monolingual"),
    )


def _of_words(sample: Sequence[Texts], pairs: int) -> dict[str, Any]:
    """Return the facts of a word list that has this many `pairs`."""
    spaced = [_is_spaced(side) for side in zip(*sample, strict=True)]
    splits: list[Callable[[str], Iterable[str]]] = [str.split if is_spaced else list for is_spaced in spaced]
    symbols = [(tuple(splits[0](source)), tuple(splits[1](target))) for source, target in sample]
    return {
        "is_word_list": True,
        "tokens": pairs * sum(len(target) + 1 for _, target in symbols) / len(symbols),
        "spaced": spaced,
        "is_monotonic": regularity(symbols) >= _MIN_REGULARITY,
    }


def _is_spaced(texts: Sequence[str]) -> bool:
    """Whether the texts are symbols of about one character, with a space between any two."""
    symbols = [symbol for text in texts for symbol in text.split()]
    return len(symbols) > 2 * len(texts) and sum(map(len, symbols)) < 2 * len(symbols)


def announced(choices: Sequence[Choice], given: Mapping[str, Any]) -> dict[str, Any]:
    """Print each choice with its reason, and return the settings, less those that the user has `given`."""
    usual = {*_CLASSES.values(), *(f"lit_seq.{name}" for name in _CLASSES.values())}
    names = {name for name, value in given.items() if str(value) not in usual} - {"model", "data"}
    if names & {"data.tokenizer", "data.target_tokenizer", "data.both_ways", "data.monolingual"}:
        names.add("data.target_tokenizer")
    if "data.tokenizer" in names:  # perhaps it has no subwords
        names.add("data.subword_dropout")
    chosen: dict[str, Any] = {}
    overridden = []
    for settings, reason in choices:
        kept = {name: value for name, value in settings.items() if not {name, name.rpartition(".")[0]} & names}
        overridden += [name for name in settings if name not in kept]
        if kept:
            say(f"Auto        {', '.join(map(_shown, kept, kept.values()))}: {reason}")
        chosen |= kept
    if overridden:
        say(f"Auto        left to your settings: {', '.join(overridden)}")
    return chosen


def _shown(name: str, value: Any) -> str:
    values = value if isinstance(value, list) else [value]
    words = [item["class_path"].removeprefix("lit_seq.") if isinstance(item, dict) else str(item) for item in values]
    return f"{name.rpartition('.')[2] if name != 'data.tokenizer.size' else 'tokenizer.size'} {' '.join(words)}"


def as_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nest dotted settings as a recipe does."""
    config: dict[str, Any] = {}
    for name, value in settings.items():
        *parents, last = name.split(".")
        place = config
        for parent in parents:
            place = place.setdefault(
                parent, {"class_path": f"lit_seq.{_CLASSES[parent]}"} if parent in _CLASSES else {}
            )
            place = place if parent == "trainer" else place.setdefault("init_args", {})
        place[last] = value
    return config
