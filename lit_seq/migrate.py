"""Upgrading the checkpoints, configs and vocabularies of earlier releases on load. This file imports no torch.

Releases 0.1.0 and 0.2.0 both stamp their files as version 0.1.0 and format 1, so only the entries tell them apart.
"""

import copy
import itertools
import json
from collections import defaultdict
from typing import Any

import numpy as np

from lit_seq.tokenization.tokenizers import EOS, Words
from lit_seq.tokenization.vocabulary import unpack_tokenizers

_ADDED_IN_0_2_0: dict[str, Any] = {"optimization": {}, "varied": [], "fine_tuning_lr": None, "add_ons": []}
_RECURRENT = [f"lit_seq.{name}" for name in ("LSTM", "GRU", "Elman", "AWDLSTM", "QRNN")]
_NEW_SETTINGS = {"lit_seq.Softmax": "samples"} | dict.fromkeys(_RECURRENT, "feed_forward")
_DELETED_SETTINGS = {
    "lit_seq.AdaDelta": ("rho",),
    "lit_seq.ConfidencePacing": ("review_share", "drop_copies"),
    "lit_seq.SearchTuning": ("mbr_below",),
}
_NO_TRANSLATORS = ("lit_seq.LanguageModel", "lit_seq.SentenceEmbedder")
_ENDINGS = str.maketrans("。．।۔։።။។！？؟", "........!??")
_QUOTES = "\"'“”‘’«»)]）」』"
_GUESSED_TOKENS = 5000
_RARE = 0.003  # final punctuation that ends a smaller fraction of the lines counts as not learned


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Drop the deleted settings from a checkpoint, and bring one of format 1 to format 2, in place."""
    section = checkpoint["lit_seq"]
    run = checkpoint.get("callbacks", {}).get("RunFolder", {})
    _drop_deleted_settings([section, run])
    if section["format"] > 1:
        return
    if "config" in run:
        run["config"] = migrate_config(run["config"])
    _add_new_settings(section["model"])
    if "provenance" not in section:
        section["provenance"] = _provenance(run, checkpoint.get("global_step"))
    sides = section["provenance"].pop("sides", None)
    translates = section["model"]["class_path"] not in _NO_TRANSLATORS

    old = checkpoint["state_dict"]["_extra_state"]
    text = migrate_vocabulary(old.cpu().numpy().tobytes(), translates, sides)
    for weights in ("state_dict", "current_model_state"):  # the second holds the raw weights of an averaged run
        if weights in checkpoint:
            checkpoint[weights]["_extra_state"] = old.new_tensor(np.frombuffer(bytearray(text), np.uint8))
    checkpoint["lit_seq"] = _ADDED_IN_0_2_0 | section | {"format": 2}


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the `config.yaml` of an earlier release's run, so that it still describes the same run."""
    if "save_every" not in config:  # hand-written, and not saved by a run
        return config
    config = copy.deepcopy(config)
    _drop_deleted_settings(config)
    _add_new_settings(config.get("model"))
    match config.get("data"):
        case {"class_path": "lit_seq.ParallelDataModule", "init_args": dict(settings)}:
            settings.setdefault("detect_word_lists", False)
    return _without_ignored_augment(config)


def _drop_deleted_settings(value: Any) -> None:
    """Remove `_DELETED_SETTINGS` from all parts in a nested config. They do not affect a trained model's outputs."""
    match value:
        case {"class_path": str(name), "init_args": dict(settings)}:
            for setting in _DELETED_SETTINGS.get(name, ()):
                settings.pop(setting, None)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _drop_deleted_settings(item)


def _add_new_settings(model: Any) -> None:
    """Set to None the model settings that earlier releases lacked, which would otherwise get today's defaults."""
    match model:
        case {"class_path": str(name), "init_args": dict(settings)}:
            if name in _NEW_SETTINGS:
                settings.setdefault(_NEW_SETTINGS[name], None)
            for part in settings.values():
                _add_new_settings(part)


def _without_ignored_augment(config: dict[str, Any]) -> dict[str, Any]:
    """Set `augment` to 0 if there are several source columns or factors, since earlier releases ignored it there."""
    data = config.get("data")
    settings = data.get("init_args") if isinstance(data, dict) else None
    if not (isinstance(settings, dict) and settings.get("augment")):
        return config
    source = settings.get("source")
    if settings.get("factors") in (None, []) and not (isinstance(source, list) and len(source) > 1):
        return config
    return config | {"data": config["data"] | {"init_args": settings | {"augment": 0.0}}}


def migrate_vocabulary(text: bytes, translates: bool = True, sides: list[str] | None = None) -> bytes:
    """Return the JSON of a vocabulary, such as an export's `lit_seq.json`, in format 2.

    Args:
        text: The JSON in any format.
        translates: Whether the vocabulary may be a translator's, which needs corpus statistics (`habits`).
        sides: The source's and the target's language, which release 0.1.0 recorded only in the run.
    """
    facts = json.loads(text)
    if not facts or "stretch" not in facts:
        return text
    facts["length_ratio"] = facts.pop("stretch")
    if sides and not facts.get("languages"):
        facts["languages"] = {sides[1]: {"sources": sides[:1]}}
    if facts.get("habits", {}).get("language") == "en":  # "en" also stood for an unknown language
        del facts["habits"]["language"]
    if translates and not facts["running"] and "habits" not in facts:
        facts["habits"] = _guess_habits(facts)
    return json.dumps(facts).encode()


def _provenance(run: dict[str, Any], step: int | None) -> dict[str, Any]:
    """Recover a model's languages and validation score from the `RunFolder` state of release 0.1.0."""
    provenance: dict[str, Any] = {}
    data = run.get("config", {}).get("data", {}).get("init_args", {})
    sides = [data.get("source"), data.get("target")]
    if all(isinstance(side, str) and side not in ("source", "target") and not side.isdecimal() for side in sides):
        provenance["sides"] = sides
    if step in (scores := dict(run.get("best", ()))):
        provenance |= {"scores": {run["monitor"].removeprefix("val_"): scores[step]}, "scored_at": step}
    return provenance


def _guess_habits(facts: dict[str, Any]) -> dict[str, Any]:
    """Infer a translator's corpus statistics from the counts of its target tokens, which is all that 0.1.0 kept."""
    tokenizers = unpack_tokenizers(facts["tokenizers"])
    counts = facts["counts"]
    used = {token: count for token, count in zip(tokenizers[-1].tokens[2:], counts[2:], strict=True) if count}
    per_line = defaultdict[str, float](float)
    for token, count in used.items():
        per_line[token.rstrip(_QUOTES)[-1:].translate(_ENDINGS)] += count / counts[EOS]
    sentences = sum(per_line[mark] for mark in ".?!")
    sources = [token for token in tokenizers[0].tokens[2:] if not token.startswith("<0x")]
    if sentences < 0.1:
        reads_words = all(token.strip("▁ ").isalpha() for token in sources if token.strip("▁ "))
        return {"keeps_numbers": reads_words, "needs_letters": reads_words}

    words = _whole_words(sources[:_GUESSED_TOKENS])
    source_only = words - used.keys()
    if len(source_only) < 0.1 * len(words):  # both sides are in one language
        return {"keeps_numbers": False}
    capitalizes = any(map(str.istitle, source_only))
    is_lowercase = not capitalizes and sum(map(str.islower, source_only)) > len(source_only) / 2
    adds_capitals = is_lowercase and any(map(str.istitle, used))
    is_tokenised = isinstance(tokenizers[0], Words) or used.get("▁.", 0) > used.get(".", 0)
    stop = " ." if is_tokenised and used.keys() & {".", "▁."} else "."
    return {
        "several_sentences": sentences > 1.5,
        "translates": True,
        "follows_case": not adds_capitals,
        "capitalizes": capitalizes,
        "follows_ending": not adds_capitals,
        "stop": stop if sentences >= 0.8 else "",
        "endings": "".join(mark for mark in "?!" if per_line[mark] > _RARE),
    }


def _whole_words(tokens: list[str]) -> set[str]:
    """Return the alphabetic tokens that are no substring of another, which leaves out BPE's intermediate merges."""
    words = {token for token in tokens if token.lstrip("▁").isalpha() and len(token) < 20}
    parts: set[str] = set()
    for word in words:
        parts |= {word[start:end] for start, end in itertools.combinations(range(len(word) + 1), 2)} - {word}
    return words - parts
