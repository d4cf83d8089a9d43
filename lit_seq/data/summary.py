"""The summary of the data that is printed at the start of a run, and its warnings."""

import itertools
from collections.abc import Iterable

import numpy as np

from lit_seq.data.cache import cached_json
from lit_seq.data.datamodule import TextDataModule
from lit_seq.data.dataset import BYTE, TokenStore
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.data.prepare import BLANK, UNAPPROVED, source_hashes
from lit_seq.errors import counted, say, warn
from lit_seq.readers.corpus import PairCorpus
from lit_seq.readers.table_columns import ColumnReport
from lit_seq.tokenization.source_features import Columns, untagged
from lit_seq.tokenization.tokenizers import UNK, Tokenizer, Words

_MANY_UNKNOWN = 0.25
_MANY_BYTES = 0.01
_MANY_UNSPELLED = 0.001
_MANY_IN_SOURCE_LANGUAGE = 1 / 3
_EXTEND = "Fine-tune with --extend_vocabulary true (in Python, lit_seq.extend_vocabulary)."


def summarize(data: TextDataModule) -> None:
    """Tell the user what was read, and warn of what looks wrong."""
    say(f"Read        {counted(data.training_text.row_count, data.unit)} from {data.training_text.name}")
    say_columns(_column_reports(data))
    if len(data.train_stores) > 1:  # so that wrong columns or swapped sides are seen at once
        sides = zip(data.train_stores, (data.tokenizers[0], data.tokenizers[-1]), strict=True)
        say(f"Example     {' → '.join(_describe_first_line(*side) for side in sides)}")
    if isinstance(data, ParallelDataModule) and (fields := data.field_values("train")):
        kinds = (f"{name} ({'text' if values.dtype == object else 'numbers'})" for name, values in fields.items())
        say(f"Fields      {', '.join(kinds)}")
    say(f"Training    {data.describe_training()}; {_describe_unknown(data, data.train_stores)}")
    say(f"Validation  {_describe_validation(data)}; {_describe_unknown(data, data.split('valid').stores)}")
    tokenizers = " and ".join(map(_describe_tokenizer, data.tokenizers))
    say(f"Vocabulary  {tokenizers}{', from the checkpoint' if data.given else ''}")
    _warn_of_spelling(data)
    _warn_of_validation(data)
    for name in ("valid", "test"):
        if data.has(name) and not data.contiguous:
            _warn_of_overlap(data, name)
    if isinstance(data, ParallelDataModule) and data.has("monolingual"):
        _warn_of_monolingual(data)


def say_columns(column_reports: Iterable[ColumnReport]) -> None:
    """Tell the user which columns are read, and warn of those that do not look like text."""
    for name, columns, doubt in column_reports:
        say(f"Columns     {name}: {columns}")
        if doubt:
            warn(f"{doubt} If it is the wrong one, set `source` and `target` to others.")


def _column_reports(data: TextDataModule) -> list[ColumnReport]:
    """Return the column reports of all tables. Those of `train` are cached, since one may need a full pass."""

    def of(split: str) -> list[ColumnReport]:
        corpora = data.corpora(split) if data.has(split) else ()
        return [report for corpus in corpora if isinstance(corpus, PairCorpus) for report in corpus.column_reports()]

    key = [data.training_text.digest, data.training_text.name]
    training = map(ColumnReport._make, cached_json("columns", key, lambda: of("train")))
    return list(dict.fromkeys([*training, *of("valid"), *of("test")]))


def _describe_validation(data: TextDataModule) -> str:
    examples = data.examples("valid")
    size = counted(len(examples), data.unit)
    references = max(map(len, examples)) - 1
    size += f" with {references} references" if references > 1 else ""
    if not data.has("valid"):
        return f"{size} held out, since no validation data was given"
    if dropped := len(data.all_examples("valid")) - len(examples):
        size += f" (dropped: {dropped:,} {UNAPPROVED})"
    return f"{size} from {', '.join(dict.fromkeys(corpus.name for corpus in data.corpora('valid')))}"


def _warn_of_spelling(data: TextDataModule) -> None:
    """Warn if many training characters are missing from the tokenizer, and become byte-fallback or unknown tokens."""
    shares = []
    for store, tokenizer in zip(data.train_stores, (data.tokenizers[0], data.tokenizers[-1]), strict=False):
        is_byte = np.array([bool(BYTE.fullmatch(token)) for token in tokenizer.tokens])
        shares.append(store.counts[is_byte].sum() / len(store.ids))
    if max(shares) >= _MANY_BYTES:
        warn(
            f"{_percentages(shares)} of the training tokens are bytes of characters that the tokenizer lacks. {_EXTEND}"
        )
    uses_characters = not any(isinstance(untagged(side), Words) or side.file for side in data.tokenizers)
    if uses_characters and max(shares := _unknown_shares(data, data.train_stores)) >= _MANY_UNSPELLED and data.given:
        warn(f"{_percentages(shares)} of the training tokens are characters unknown to the tokenizer. {_EXTEND}")


def _warn_of_validation(data: TextDataModule) -> None:
    if (unknown := max(_unknown_shares(data, data.split("valid").stores))) > _MANY_UNKNOWN:
        warn(
            f"{unknown:.0%} of the validation tokens are unknown. Check that the tokenizer suits the text: "
            "SentencePiece knows every word."
        )


def _warn_of_overlap(data: TextDataModule, name: str) -> None:
    """Warn of sources that also occur in training. With several directions, any side of any pair counts."""
    text, examples = data.training_text, data.examples(name)
    if text.target_hashes is not None:
        rows = np.repeat(np.arange(len(examples)), list(map(len, examples)))
        hashes = source_hashes(zip(itertools.chain.from_iterable(examples)), data.seed)
        seen = len(np.unique(rows[_are_among(hashes, text.hashes) | _are_among(hashes, text.target_hashes)]))
    else:
        seen = int(_are_among(source_hashes(examples, data.seed), text.hashes).sum())
    if seen:
        warn(f"{seen:,} of the {len(examples):,} {name} sentences also occur in training, which flatters scores.")


def _warn_of_monolingual(data: ParallelDataModule) -> None:
    subcorpus, text = data.subcorpora("train")[0], data.monolingual_text
    rows = data.selection.indices[data.subcorpus_numbers("train")[data.selection.indices] == 0]
    share = text.source_language_share(data.train_stores, rows) if len(rows) else 0
    if share > _MANY_IN_SOURCE_LANGUAGE:
        warn(
            f"{share:.0%} of the lines of {text.name} look like the source language ({subcorpus.source}), but "
            f"monolingual text is trained on as the target ({subcorpus.target}). Give --data.monolingual text in the "
            "target language, or swap `source` and `target`."
        )


def _unknown_shares(data: TextDataModule, stores: list[TokenStore]) -> list[float]:
    sides = zip(stores, (data.tokenizers[0], data.tokenizers[-1]), strict=False)
    return [tokenizer.has_unknown * store.counts[UNK] / len(store.ids) for store, tokenizer in sides]


def _describe_unknown(data: TextDataModule, stores: list[TokenStore]) -> str:
    return f"{_percentages(_unknown_shares(data, stores))} unknown"


def _percentages(shares: list[float]) -> str:
    return " → ".join(f"{share:.1%}" for share in shares)


def _describe_first_line(store: TokenStore, tokenizer: Tokenizer) -> str:
    text = tokenizer.decode(store.ids[: store.lengths[0] - 1].tolist())
    return repr(text if len(text) <= 50 else f"{text[:49]}…")


def _describe_tokenizer(tokenizer: Tokenizer) -> str:
    joins = f", joining subwords at '{tokenizer.marker} '" if tokenizer.marker else ""
    tags = (
        f", with {' and '.join(tokenizer.tags)} read as tags"
        if isinstance(tokenizer, Columns) and tokenizer.tags
        else ""
    )
    return f"{len(tokenizer):,} ({type(untagged(tokenizer)).__name__}{joins}{tags})"


def _are_among(few: np.ndarray, many: np.ndarray) -> np.ndarray:
    """Return which hashes of `few` occur in `many`, without sorting `many`. `BLANK` never does."""
    ordered = np.sort(few)
    shared = many[ordered[np.searchsorted(ordered, many) % len(ordered)] == many] if len(few) else few
    return np.isin(few, shared) & (few != BLANK)
