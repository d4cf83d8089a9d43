"""The DataModule of independent lines."""

from collections.abc import Sequence

from lit_seq.data.batching import Batching
from lit_seq.data.bucketed import BucketedDataModule
from lit_seq.data.curriculum import Competence
from lit_seq.data.epochs import LastBatch
from lit_seq.part import default
from lit_seq.readers.corpus import TextCorpus, TextSpec, open_text
from lit_seq.tokenization.tokenizers import Tokenizer, Words


class LinesDataModule(BucketedDataModule):
    """Independent lines, each read from a fresh state.

    Args:
        train: A file, a list of files, or in Python a list of lines.
        valid: Likewise. Without it, a part of `train` is held out.
        test: Likewise.
        predict: The lines for `predict` to score; by default those of `test`.
        outliers: Text from outside the domain. `test` then logs how well the model tells it from its own.
        lexicon: A list of words, one a line. `test` then logs the word perplexity among these alone.
        tokenizer: Turns lines into ids.
        batch_tokens: The most tokens in one rank's batch, padding included.
        batch_size: The most lines in it.
        min_length: Training lines with fewer tokens are dropped.
        max_length: Training lines with more tokens are dropped.
        truncate: Cut longer training lines to `max_length` tokens, and drop none for their length.
        batching: How lines are grouped: `Buckets` or `Windows`. By default, by the length over the whole epoch.
        shuffle: Without it, training follows the order of the files.
        last_batch: With a `batch_size`, whether to `keep`, `drop` or `refuse` lines that do not fill a step.
        weights: For each corpus of `train`, how often its lines are seen in an epoch, such as 0.5 or 2.
        curriculum: Start with the easiest lines.
        subword_dropout: The share of training subwords that are spelled in smaller ones, anew in each epoch.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        seed: Chooses the held-out part.
        threads: The cores that preparation uses; by default all.
    """

    def __init__(
        self,
        train: TextSpec | None = None,
        valid: TextSpec | None = None,
        test: TextSpec | None = None,
        *,
        predict: TextSpec | None = None,
        outliers: TextSpec | None = None,
        lexicon: TextSpec | None = None,
        tokenizer: Tokenizer = default(Words),
        batch_tokens: int = 2048,
        batch_size: int | None = None,
        min_length: int = 1,
        max_length: int = 1024,
        truncate: bool = False,
        batching: Batching | None = None,
        shuffle: bool = True,
        last_batch: LastBatch = "keep",
        weights: list[float] | None = None,
        curriculum: Competence | None = None,
        subword_dropout: float = 0.0,
        encoding: str | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        splits = {"train": train, "valid": valid, "test": test, "outliers": outliers, "lexicon": lexicon}
        super().__init__(splits, predict, [tokenizer], encoding, seed, threads)
        self._limit(batch_tokens, batch_size, min_length, max_length, truncate)
        self._order(batching, shuffle, last_batch)
        self._sample(weights, curriculum, subword_dropout)

    def open(self, spec: TextSpec) -> Sequence[TextCorpus]:
        return open_text(spec, self.encoding)
