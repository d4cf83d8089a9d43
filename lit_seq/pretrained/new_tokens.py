"""Vocabulary extension for a pretrained model: new tokens for the characters and languages that it lacks."""

import dataclasses
import json
import tempfile
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from torch import Tensor

from lit_seq.data.dataset import BYTE
from lit_seq.data.prepare import is_named
from lit_seq.errors import counted, require, say
from lit_seq.pretrained.hf_libraries import quietly
from lit_seq.pretrained.hf_tokenizer import PretrainedTokenizer, new_language_token, open_tokenizer
from lit_seq.seeds import forked_rng

_RARE = -20.0  # the unigram log-probability of a new piece


def extend_pretrained(task: Any, data: Any) -> None:
    """Add a token for each character and language of the training data that the tokenizer lacks."""
    old = task.vocabulary
    tokenizer = old.source
    original = tokenizer.original
    characters = _lacking_characters(original, data.training_text.lines(0, 1))
    languages = [new_language_token(original, name) for name in _lacking_languages(tokenizer, data)]
    added = f"{counted(len(characters), 'character')} and {counted(len(languages), 'language')}"
    say(f"Extended    the vocabulary by {added}")
    if not (characters or languages):
        return
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.write_files(Path(folder))
        extended = _with_tokens(original, Path(folder), characters, languages)
        old_ids = original.get_vocab()
        new_ids = extended.get_vocab()
        growth = len(new_ids) - len(old_ids)
        size = len(tokenizer) + growth
        moved = {index: index + growth for index in range(len(tokenizer))}  # rows without a token stay at the end
        moved |= {index: new_ids[token] for token, index in old_ids.items()}
        settings = size, moved.get(tokenizer.start_id), tokenizer.prefixes
        tokenizers = [PretrainedTokenizer.of(extended, side.side, *settings) for side in old.tokenizers]

    # Each new embedding row is initialised to the mean of these old rows.
    old_rows = {new: [index] for index, new in moved.items()}
    old_rows |= {new_ids[token]: _similar_ids(original, old_ids, token) for token in new_ids.keys() - old_ids.keys()}
    old_rows |= {new_ids[token]: [*tokenizer.language_ids.values()] or [original.eos_token_id] for token in languages}

    configs = {name: _renumbered(old.architecture[name], moved, size) for name in ("config", "generation")}
    counts = {moved[index]: count for index, count in zip(tokenizer.original_ids, old.counts, strict=True)}
    vocabulary = dataclasses.replace(
        old,
        tokenizers=tokenizers,
        counts=[counts.get(index, min(old.counts)) for index in tokenizers[0].original_ids],
        languages={name: {"sources": facts["sources"]} for name, facts in (old.languages or {}).items()} or None,
        architecture=old.architecture | configs | {"extended": True},
    )
    weights = task.network.state_dict()
    with forked_rng():
        task.set_vocabulary(vocabulary)
    rows = [old_rows[index] for index in range(size)]
    shapes = {name: tensor.shape for name, tensor in task.network.state_dict().items()}
    task.network.load_state_dict({name: _grown(tensor, shapes[name], rows) for name, tensor in weights.items()})


def _lacking_characters(original: Any, lines: Iterable[str]) -> list[str]:
    """Return the normalised characters of `lines` that the tokenizer maps to UNK or to byte-fallback tokens."""
    if backend := getattr(original, "backend_tokenizer", None):
        normalize = backend.normalizer.normalize_str if backend.normalizer else str
    else:
        sentencepiece = getattr(original, "spm_source", None) or getattr(original, "sp_model", None)
        normalize = sentencepiece.normalize if sentencepiece else str

    def is_lacking(character: str) -> bool:
        ids = original(character, add_special_tokens=False)["input_ids"]
        return original.unk_token_id in ids or any(map(BYTE.fullmatch, original.convert_ids_to_tokens(ids)))

    seen = {character for line in lines for character in unicodedata.normalize("NFC", line)}
    new = set("".join(map(normalize, seen))) - original.get_vocab().keys()
    return sorted(char for char in new if char.isprintable() and char.strip() and is_lacking(char))


def _lacking_languages(tokenizer: PretrainedTokenizer, data: Any) -> list[str]:
    subcorpora = [] if tokenizer.side == "text" else data.subcorpora("train")
    names = [subcorpus.target for subcorpus in subcorpora]
    if tokenizer.names_source:
        names += [subcorpus.source for subcorpus in subcorpora]
    names = list({name.casefold(): name for name in tokenizer.match_languages(list(filter(is_named, names)))}.values())
    is_multilingual = tokenizer.named_languages or len(names) > 1
    return [name for name in names if name not in tokenizer.named_languages] if is_multilingual else []


def _with_tokens(original: Any, folder: Path, characters: list[str], languages: list[str]) -> Any:
    """Return the tokenizer in `folder` with more tokens. Characters go into its files, as pieces like any other.

    `add_tokens` of `transformers` would split words at these characters, and decode them with spaces inside.
    """
    is_marian = hasattr(original, "spm_source")
    if hasattr(original, "backend_tokenizer"):
        _add_to_json(folder / "tokenizer.json", characters)
    elif characters or is_marian:
        require((folder / "vocab.json").exists(), f"A {type(original).__name__} cannot take more characters.")
        _add_to_sentencepiece(original, folder, characters, languages if is_marian else [])
    new = open_tokenizer(folder)
    if languages and not is_marian:
        with quietly():
            new.add_special_tokens({"extra_special_tokens": languages}, replace_extra_special_tokens=False)
    return new


def _add_to_json(file: Path, characters: list[str]) -> None:
    content = json.loads(file.read_bytes())
    pieces = content["model"]["vocab"]
    later = [token["content"] for token in content["added_tokens"] if token["id"] >= len(pieces)]  # to keep their ids
    if isinstance(pieces, list):
        pieces += [[token, _RARE] for token in [*later, *characters]]
    else:
        pieces |= {token: index for index, token in enumerate([*later, *characters], len(pieces))}
    file.write_text(json.dumps(content))


def _add_to_sentencepiece(original: Any, folder: Path, characters: list[str], marks: list[str]) -> None:
    """Add SentencePiece pieces, shifting the ids that must come last: Marian's padding and M2M-100's languages."""
    for file in [*folder.glob("*.spm"), *folder.glob("*.model")]:
        model = ModelProto.FromString(file.read_bytes())
        for character in sorted(set(characters) - {piece.piece for piece in model.pieces}):
            model.pieces.add(piece=character, score=_RARE)
        file.write_bytes(model.SerializeToString())
    tokens = [*characters, *marks]
    ids = json.loads((folder / "vocab.json").read_bytes())
    first = len(ids) - 1 if original.pad_token_id == len(ids) - 1 else len(ids)

    def moved(index: int) -> int:
        return index + len(tokens) if index >= first else index

    ids = {token: moved(index) for token, index in ids.items()} | {token: n for n, token in enumerate(tokens, first)}
    (folder / "vocab.json").write_text(json.dumps(ids))
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    added = {moved(int(index)): token for index, token in config["added_tokens_decoder"].items()}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"added_tokens_decoder": added}))
    (folder / "added_tokens.json").unlink(missing_ok=True)


def _similar_ids(original: Any, known: Mapping[str, int], character: str) -> list[int]:
    """Return the ids whose mean embedding initialises a new character: its base letter, or its old tokens."""
    letter = known.get(unicodedata.normalize("NFD", character)[0])
    return original(character, add_special_tokens=False)["input_ids"][-3:] if letter is None else [letter]


def _renumbered(config: Mapping[str, Any], moved: Mapping[int, int], size: int) -> dict[str, Any]:
    def move(ids: Any) -> Any:
        return list(map(move, ids)) if isinstance(ids, list) else moved.get(ids, ids)

    ids = {key: move(value) for key, value in config.items() if key.endswith(("_token_id", "_ids", "suppress_tokens"))}
    return {**config, **ids} | {key: size for key in config if key.endswith("vocab_size")}


def _grown(tensor: Tensor, shape: torch.Size, rows: Sequence[list[int]]) -> Tensor:
    """Resize an embedding table or a bias to `shape`. Entry i is the mean of the old entries `rows[i]`."""
    if tensor.shape == shape:
        return tensor
    axis = 1 if len(tensor) == shape[0] else 0  # Marian's bias is (1, V)
    grown = tensor.index_select(axis, torch.tensor([ids[0] for ids in rows], device=tensor.device))
    for index, ids in enumerate(rows):
        if len(ids) > 1:
            grown.movedim(axis, 0)[index] = tensor.movedim(axis, 0)[ids].mean(0)
    return grown
