"""`translation/auto`: measure the corpus and the machine, and turn the choices of `auto_rule` into a model and data."""

import itertools
import json
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from joblib import cpu_count as usable_cores
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Timer

from lit_seq.data import word_lists
from lit_seq.data.cache import cached_json, code_version
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.data.prepare import BLANK, Texts, read_texts, with_progress
from lit_seq.data.word_lists import count_words, regularity
from lit_seq.errors import require, say
from lit_seq.part import build, public_name
from lit_seq.training.loop import callbacks_of, max_time_seconds
from lit_seq.training.progress import Advice
from lit_seq.training.trainer_settings import as_duration
from lit_seq.translation.auto_rule import Choice, CorpusFacts, Limits, choose
from lit_seq.translation.translator import Translator

_CLASSES = {"network": "Transformer", "optimizer": "Muon", "schedule": "Linear", "tokenizer": "SentencePiece"}
_SAMPLED = 20_000  # pairs, at most
_ALIGNED = 500  # of those
_LETTERS_PER_SUBWORD = 4.7
_MAX_SYMBOLS = 300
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
    batches = max(trainer.max_steps, 0) * trainer.world_size * trainer.accumulate_grad_batches
    limits = Limits(
        speed, max_time_seconds(trainer), batches, max(trainer.max_epochs or 0, 0), data.get("batch_tokens")
    )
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
    """Survey the training pairs, in one pass that is cached. A dictionary beside sentences does not count."""
    subcorpora, text = data.subcorpora("train"), data.training_text
    forward = [subcorpus for subcorpus in subcorpora if not subcorpus.is_reverse]
    is_forward = np.array([not subcorpus.is_reverse for subcorpus in subcorpora])[text.subcorpus_numbers]
    is_counted = ~text.entries[is_forward] & (text.hashes[is_forward] != BLANK)
    pairs = int(is_counted.sum())

    def survey() -> dict[str, Any]:
        examples = with_progress(
            read_texts([corpus for subcorpus in forward for corpus in subcorpus.corpora]), "Measuring"
        )
        sample = itertools.islice(itertools.compress(examples, is_counted.tobytes()), 0, None, 1 + pairs // _SAMPLED)
        return _facts_of([texts[:2] for texts in sample], pairs)

    code = [code_version(Path(file)) for file in (__file__, word_lists.__file__)]
    facts = CorpusFacts(**cached_json("auto", [code, text.key], survey))
    is_one_way = data.columns or data.hparams["target_tokenizer"] or len(forward) > 1
    return facts._replace(
        is_monotonic=facts.is_monotonic and not (data.columns or data.fields),
        has_subwords=data.hparams["tokenizer"]["class_path"] == "lit_seq.SentencePiece",
        both_ways=True if data.both_ways else False if is_one_way else None,
    )


def _facts_of(sample: Sequence[Texts], pairs: int) -> dict[str, Any]:
    """Return the facts of a corpus that has this many `pairs`, from a sample of them."""
    sides = list(zip(*sample, strict=True))
    spaced = list(map(_is_spaced, sides))
    are_words = [is_spaced or fmean(map(count_words, side)) <= 3 for is_spaced, side in zip(spaced, sides, strict=True)]
    facts: dict[str, Any] = {"pairs": pairs, "alphabet": len(set().union(*sides[0], *sides[1]))}
    if all(are_words):
        symbols = [[tuple(text.split() if spaced[side] else text) for text in sides[side]] for side in (0, 1)]
        is_monotonic = regularity(list(zip(*symbols, strict=True))[:: 1 + len(sample) // _ALIGNED]) >= _MIN_REGULARITY
        facts |= {"is_word_list": True, "spaced": spaced, "is_monotonic": is_monotonic}
        length = fmean(map(len, symbols[1]))
    else:  # a wide character, as of Chinese, says about as much as three letters
        letters = sum(3 if unicodedata.east_asian_width(character) == "W" else 1 for character in "".join(sides[1]))
        length = letters / len(sample) / _LETTERS_PER_SUBWORD
    return facts | {"tokens": int(float(f"{pairs * (length + 1):.2g}"))}


def _is_spaced(texts: Sequence[str]) -> bool:
    """Whether the texts are made of a few short symbols, such as phonemes, with a space between any two."""
    symbols = [symbol for text in texts for symbol in text.split()]
    return len(symbols) > 2 * len(texts) and fmean(map(len, symbols)) < 2 and len(set(symbols)) <= _MAX_SYMBOLS


def announced(choices: Sequence[Choice], given: Mapping[str, Any], add_ons: Sequence[Any] = ()) -> dict[str, Any]:
    """Print each choice with its reason, and return the settings, less those that the user has `given`.

    `add_ons` are the classes that the user appends. Each replaces a chosen add-on of its class or of a parent class.
    """
    usual = {*_CLASSES.values(), *(f"lit_seq.{name}" for name in _CLASSES.values())}
    replaced = {name for name, value in given.items() if str(value) not in usual} - {"model", "data"}
    names = {*given, "data.target_tokenizer"} if "data.tokenizer" in given else set(given)
    appended = {public_name(parent) for kind in add_ons for parent in kind.__mro__}
    chosen: dict[str, Any] = {}
    overridden = []
    for settings, reason in choices:
        flags = []
        for flag, value in settings.items():
            name = flag.removesuffix("+")
            appends = flag.endswith("+")
            if name in names or name.rpartition(".")[0] in replaced:
                overridden.append(name)
            elif appends and value["class_path"] in appended:
                overridden.append(value["class_path"].removeprefix("lit_seq."))
            else:
                chosen[name] = [*chosen.get(name, []), value] if appends else value
                flags.append(_as_flag(flag, value))
        if flags:
            say(f"Auto        {reason}:\n{'':14}{' '.join(flags)}")
    if overridden:
        say(f"Auto        left to your settings: {', '.join(dict.fromkeys(overridden))}")
    return chosen


def _as_flag(name: str, value: Any) -> str:
    """Write a setting as a flag that can be pasted into a shell."""
    if isinstance(value, dict):
        value = json.dumps(value) if "init_args" in value else value["class_path"]
    return f"--{name} {shlex.quote(str(value).replace('lit_seq.', ''))}"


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
