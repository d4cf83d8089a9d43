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
    """Independent lines, each read from a fresh state. `BucketedDataModule` has the settings of filters and batches.

    Args:
        train: A file, a list of files, or in Python a list of lines.
        valid: Likewise. Without it, a part of `train` is held out.
        test: Likewise.
        predict: The lines for `predict` to score; by default those of `test`.
        outliers: Text from outside the domain. `test` then logs how well the model tells it from its own.
        lexicon: A list of words, one a line. `test` then logs the word perplexity among these alone.
        tokenizer: Turns lines into ids.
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
        arguments = dict(locals())
        splits = {"train": train, "valid": valid, "test": test, "outliers": outliers, "lexicon": lexicon}
        super().__init__(splits, predict, [tokenizer], encoding, seed, threads)
        self._set_hyperparameters(arguments)
        self._limit(batch_tokens, batch_size, min_length, max_length, truncate)
        self._order(batching, shuffle, last_batch)
        self._sample(weights, curriculum, subword_dropout)

    def open(self, spec: TextSpec) -> Sequence[TextCorpus]:
        return open_text(spec, self.encoding)
