"""What all DataModules share: opening the files, the tokenizers, the loaders, and resuming."""

import dataclasses
import inspect
import itertools
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch.distributed
from joblib import cpu_count as usable_cores
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch import LightningDataModule

from lit_seq.batch import Batch, Example
from lit_seq.data.cache import cached_json, hash_of
from lit_seq.data.dataset import Augmenter, TokenStore
from lit_seq.data.prepare import Corpus, Subcorpus, Texts, TrainingText, encode_sides, read_texts
from lit_seq.data.samplers import RowWeights
from lit_seq.errors import UserError, is_out_of_memory, require
from lit_seq.part import build, check_setting, differences, list_changes, plain
from lit_seq.readers.corpus import TextSpec, open_text
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.tokenizers import Tokenizer, Words
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.loop import batches_started, training_loader

MakeBatch = Callable[[int], Batch]
"""A function that returns the batch with a given index."""

_TOKENIZERS = ("tokenizer", "target_tokenizer")
TEXT_SETTINGS = ("train", "valid", "test", "predict", "outliers", "lexicon", "pairs", "monolingual")
_PREDICTED_AT_ONCE = 2048
_DEFAULT_MARKER = "@@"
_SPLIT_WORD = re.compile(rf"[^\s@]{_DEFAULT_MARKER} \S")  # unlike the `@@ -1 +1 @@ ` of a diff


class Split(NamedTuple):
    """A validation or test set: its text, and a token store for each side."""

    examples: list[Texts]
    stores: list[TokenStore]


class Shard(NamedTuple):
    """The division of an optimizer step: this process is `rank` of `ranks`, and each takes `accumulate` batches."""

    rank: int = 0
    ranks: int = 1
    accumulate: int = 1


@dataclass(frozen=True)
class ModelNeeds:
    """All that a DataModule knows of the model, beside its vocabulary. The defaults suit a plain LightningModule.

    Attributes:
        tokenizer: The model's preferred tokenizer. It replaces a `SentencePiece` that has only default settings.
        fixed_shapes: Whether to pad training batches to a few static shapes, adding fully masked rows.
        takes_fillers: Whether ranks may evaluate unequal numbers of batches, or a fully masked dummy batch.
        augmenter: Given a target language, returns the data augmentation for the pairs into that language, if any.
        sampling_weights: Given an epoch and a step in it, returns the rows' sampling weights. Returning a new object
            resamples the rest of the epoch.
    """

    tokenizer: Tokenizer | None = None
    fixed_shapes: bool = False
    takes_fillers: bool = False
    augmenter: Callable[[str | None], Augmenter | None] | None = None
    sampling_weights: Callable[[int, int], RowWeights] | None = None


class Loader:
    """One rank's batches, as a pure function of the epoch and the batch's number.

    It is not a `DataLoader`, because Lightning would shard and shuffle a `DataLoader` a second time.

    Args:
        length: The number of batches in an epoch.
        epoch: Given an epoch's number, returns the function that makes its batches.
        ranks: The number of ranks across which the batches were sharded.
        position: Returns the epoch and the batch at which an iteration starts. By default, the next epoch's first.
    """

    def __init__(
        self,
        length: int,
        epoch: Callable[[int], MakeBatch],
        ranks: int,
        position: Callable[[], tuple[int, int]] | None = None,
    ) -> None:
        self.epoch = epoch
        self._length = length
        self._ranks = ranks
        self._position = position
        self._iterations = 0

    def __len__(self) -> int:
        return self._length

    def state_dict(self) -> dict[str, Any]:
        """Mark the loader as resumable for Lightning. The training loop saves the position, so the state is empty."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Do nothing: the loader has no state, since the training loop restores the position."""

    def __iter__(self) -> Iterator[Batch]:
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        require(
            self._ranks > 1 or not is_distributed or torch.distributed.get_world_size() == 1,
            "This loader was made for one rank, so all ranks would get the same batches. "
            "Give the Trainer the DataModule itself: fit(model, data).",
        )
        # As a generator, this asks for the position at the first batch, when Lightning has restored it.
        epoch, start = self._position() if self._position else (self._iterations, 0)
        self._iterations += 1
        yield from map(self.epoch(epoch), range(start, self._length))


class TextDataModule(LightningDataModule, ABC):
    """The base class of the DataModules. Data is prepared on first use, and cached by a hash of its content.

    Args:
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        seed: The random seed that chooses the validation data held out from `train`.
        threads: The number of CPU cores for data preparation; by default all.

    Attributes:
        order_seed: The seed of the batch order. A task sets it to its run's seed. If unset, the seed of
            `seed_everything` is used, or else `seed`.
        given: The vocabulary of a trained model, whose tokenizers are used in the place of new ones.
    """

    contiguous = False
    both_ways = False
    unit = "line"
    batch_setting = "batch_size"
    default_tokenizer: type[Tokenizer] = Words

    def __init__(
        self,
        splits: dict[str, Any],
        predict: TextSpec | None,
        tokenizers: Sequence[Tokenizer],
        encoding: str | None,
        seed: int,
        threads: int | None,
    ) -> None:
        super().__init__()
        self._specs: dict[str, Any] = splits | {"predict": predict}
        self._chosen = build(list(tokenizers))
        self.encoding = encoding
        self.seed = seed
        self.threads = threads or usable_cores()
        self.order_seed: int | None = None
        self.given: Vocabulary | None = None
        self._needs: ModelNeeds | None = None
        self._memo: dict[Any, Any] = {}
        self._memo_settings: dict[str, Any] = {}

    def _take_settings(self, constructor: Callable[..., None], arguments: dict[str, Any]) -> None:
        """Check a constructor's arguments, and keep them in `hparams` and as attributes."""
        for name, parameter in list(inspect.signature(constructor).parameters.items())[1:]:
            value = arguments[name]
            if name in TEXT_SETTINGS:  # checkpoints hold `hparams`, so text given in Python is left out
                is_path = isinstance(value, str | Path | None)
                self.hparams[name] = plain(value, name) if is_path else f"a {type(value).__name__}"
                continue
            check_setting(name, value := build(value), parameter.annotation)
            self.hparams[name] = plain(value, name)
            if name not in _TOKENIZERS and not hasattr(self, name):
                setattr(self, name, value)
                self._memo_settings[name] = value

    # What a subclass implements

    @abstractmethod
    def open(self, spec: Any) -> Sequence[Corpus]:
        """Find the corpora that a setting names."""

    @abstractmethod
    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        """Return the `Vocabulary` fields, such as `longest`, that depend on which training lines are used."""

    @abstractmethod
    def describe_training(self) -> str:
        """Describe the training examples for the run's summary. Held-out examples are not counted."""

    @abstractmethod
    def train_batches(self, shard: Shard) -> tuple[int, Callable[[int], MakeBatch]]:
        """Return a rank's number of batches, and a function that maps an epoch's number to its `MakeBatch`."""

    @abstractmethod
    def evaluation_batches(self, name: str, shard: Shard) -> tuple[int, MakeBatch]:
        """Return a rank's number of batches of a split, at least one, and the function that makes them."""

    def settings(self) -> dict[str, Any]:
        """Return the settings that determine the training examples. A resumed run must not change them."""
        return {"seed": self.seed} | dict(zip(_TOKENIZERS, plain(self._unfitted, "tokenizer"), strict=False))

    # The connection to the model

    def connect(self, needs: ModelNeeds) -> None:
        """Store the model's `needs` until teardown. A task calls this, and `use`, when it is given to a Trainer."""
        self._needs = needs
        for name in (*self._specs, *_TOKENIZERS):
            value = vars(self).get(name)
            is_taken = any(value is known for known in (self._specs.get(name), *self._chosen))
            require(
                is_taken or not isinstance(value, str | Path | list | Tokenizer),
                f"This {type(self).__name__} cannot change its {name}. Make a new one with it.",
            )

    def use(self, vocabulary: Vocabulary | None) -> None:
        """Encode with a model's tokenizers, if it has any, instead of fitting new ones."""
        self.given = vocabulary

    @property
    def needs(self) -> ModelNeeds:
        """The connected model's `ModelNeeds`, or the defaults if no model is connected."""
        return self._needs or ModelNeeds()

    # From the files to token stores

    def cached(self, key: Any, make: Callable[[], Any]) -> Any:
        """Return `make()`, memoised under `key` until teardown or until a setting changes."""
        settings = {
            name: value for name, value in vars(self).items() if name in self.hparams and name not in TEXT_SETTINGS
        }
        if settings != self._memo_settings:
            for name, value in self._memo_settings.items():
                if settings[name] != value:
                    self.hparams[name] = plain(settings[name], name)
            self._memo_settings = settings
            self._memo.clear()
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def has(self, name: str) -> bool:
        """Whether the split `name` was given."""
        return self._specs.get(name) is not None

    def subcorpora(self, name: str) -> list[Subcorpus]:
        """Return a split's corpora, grouped by direction or named set. A held-out `valid` has those of `train`."""
        if name == "valid" and not self.has(name) and self.has("train"):
            name = "train"
        require(self.has(name), f"There is no {name} data. Give --data.{name} (in Python, `{name}=`).")
        return self.cached(("subcorpora", name), lambda: self._open_subcorpora(name))

    def _open_subcorpora(self, name: str) -> list[Subcorpus]:
        return [Subcorpus(self.open(self._specs[name]))]

    def corpora(self, name: str) -> Sequence[Corpus]:
        """Return all corpora of the split `name`."""
        return [corpus for subcorpus in self.subcorpora(name) for corpus in subcorpus.corpora]

    def detects_word_lists(self) -> bool:
        """Whether a training file of single words, beside files of sentences, counts as a dictionary."""
        return False

    @property
    def training_text(self) -> TrainingText:
        """The training corpora, and which part of them is held out."""
        subcorpora, hold_out = self.subcorpora("train"), not self.has("valid")
        settings = self.contiguous, self.seed, self.threads, self.detects_word_lists()
        return self.cached("text", lambda: TrainingText(subcorpora, hold_out, *settings))

    @property
    def tokenizers(self) -> Sequence[Tokenizer]:
        """The model's tokenizers if it has any, or else those fitted on the training text."""
        if self.given:
            return self.given.tokenizers
        key = "tokenizers", hash_of(plain(self._unfitted, "tokenizer"))
        return self.cached(key, lambda: self._fit(self._with_markers(self._unfitted)))

    @property
    def _unfitted(self) -> list[Tokenizer]:
        if self.needs.tokenizer is None:
            return list(self._chosen)
        untouched = SentencePiece().describe()
        return [self.needs.tokenizer if chosen.describe() == untouched else chosen for chosen in self._chosen]

    def _with_markers(self, tokenizers: list[Tokenizer]) -> list[Tokenizer]:
        """Set the BPE marker `@@` on each tokenizer that has no `marker` and whose training text is split by `@@`."""

        def find_split_sides() -> list[bool]:
            sample = list(itertools.islice(read_texts(self.corpora("train")), 1000))
            counts = [sum(bool(_SPLIT_WORD.search(texts[side])) for texts in sample) for side in (0, -1)]
            return [10 * count > len(sample) for count in counts]

        sides = cached_json("subwords", self.training_text.digest, find_split_sides)
        for side, is_split in enumerate(sides if len(tokenizers) > 1 else [any(sides)]):
            description = tokenizers[side].describe()
            if is_split and description["init_args"].get("marker", "") is None:
                description["init_args"]["marker"] = _DEFAULT_MARKER
                tokenizers[side] = build(description)
        return tokenizers

    def _fit(self, tokenizers: list[Tokenizer]) -> Sequence[Tokenizer]:
        return self.training_text.fit(tokenizers)

    def with_tags(self, tokenizers: Sequence[Tokenizer], known: Vocabulary | None = None) -> Sequence[Tokenizer]:
        """Return the tokenizers with the language tags that this data needs. A `known` model's tags keep their ids."""
        return tokenizers

    def refuse_other_tokenizers(self) -> None:
        """Raise a `UserError` for tokenizer settings that would be ignored, since a trained model keeps its own."""
        changes = self._ignored_tokenizer_settings()
        require(
            not changes,
            f"A trained model keeps its tokenizers, but {list_changes(changes)}. "
            "Leave that setting out, or train a new model.",
        )

    def _ignored_tokenizer_settings(self) -> dict[str, tuple[Any, Any]]:
        if [chosen.describe() for chosen in self._chosen] == [self.default_tokenizer().describe()]:
            return {}
        in_use, asked = tokenizer_settings(self.tokenizers), tokenizer_settings(self._unfitted)
        changes = differences(in_use, asked, "data")
        return {name: change for name, change in changes.items() if not name.endswith(".marker") or change[1]}

    @property
    def train_stores(self) -> list[TokenStore]:
        """The encoded training text: a token store for each side."""
        tokenizers = self.tokenizers
        return self.cached(("train", *tokenizers), lambda: self.training_text.encode(tokenizers))

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokenizers, with the statistics of this training text."""
        stores = self.train_stores
        counts = stores[-1].counts
        text = self.training_text
        if len(entries := np.flatnonzero(text.trained(text.entries))):  # word lists would skew the case statistics
            counts = counts - np.bincount(stores[-1].joined(entries), minlength=len(counts))
        return Vocabulary(self.tokenizers, counts.tolist(), running=self.contiguous, **self.measure(stores))

    def training_size(self) -> tuple[int, int]:
        """Return the number of training examples, and the number of their target tokens."""
        return len(self.train_stores[-1]), len(self.train_stores[-1].ids)

    def all_examples(self, name: str) -> list[Texts]:
        """Return the text of `valid` or `test`."""
        if name == "valid" and not self.has(name) and self.has("train"):
            return self.cached(name, self.training_text.held_out_examples)
        examples = self.cached(name, lambda: list(read_texts(self.corpora(name))))
        require(examples, f"The {name} data holds no {self.unit}s.")
        return examples

    def examples(self, name: str) -> list[Texts]:
        """Return the examples of `valid` or `test` that are scored. The training filters do not apply to them."""
        return self.all_examples(name)

    def split(self, name: str) -> Split:
        """Return `valid` or `test`, encoded."""
        examples, tokenizers = self.examples(name), self.tokenizers
        sides = min(2, len(examples[0]))
        return self.cached((name, *tokenizers), lambda: Split(examples, encode_sides(examples, tokenizers, sides)))

    def check(self, stage: str) -> None:
        """Read and prepare all that `stage` needs, so that any fault in the files shows now."""
        if stage == "fit":
            len(self.training_text.hashes)
            for name in ["valid", *filter(self.has, ["test"])]:
                self.examples(name)
            self.measure(self.train_stores)
        elif stage != "predict":
            for name in ["valid"] if stage == "validate" else ["test", *filter(self.has, ("outliers", "lexicon"))]:
                self.examples(name)

    # Lightning's hooks

    def prepare_data(self) -> None:
        """Fill this node's cache, while its other ranks wait."""
        if self.trainer and self.trainer.state.fn:
            self.check(self.trainer.state.fn.value)

    def teardown(self, stage: str) -> None:
        self._memo.clear()  # the files may change before the next call
        self._needs = None

    def on_exception(self, exception: BaseException) -> None:
        TextDataModule.teardown(self, "")
        if is_out_of_memory(exception):
            exception.add_note(
                f"Lower --data.{self.batch_setting} (now {getattr(self, self.batch_setting)}). "
                "Raising --trainer.accumulate_grad_batches by the same factor keeps the size of a step."
            )

    @property
    def shard(self) -> Shard:
        """How the Trainer divides a step."""
        trainer = self.trainer
        return Shard(trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches) if trainer else Shard()

    def random(self, epoch: int) -> np.random.Generator:
        """Return an epoch's random number generator, which is seeded identically on every rank."""
        is_given = self._needs and self.order_seed is not None
        seed = self.order_seed if is_given else int(os.environ.get("PL_GLOBAL_SEED", self.seed))
        return np.random.default_rng([seed or 0, epoch])

    def _position(self) -> tuple[int, int]:
        assert self.trainer is not None
        return self.trainer.current_epoch, batches_started(self.trainer)

    def train_dataloader(self) -> Loader:
        trainer: Any = self.trainer
        length, epoch_batches = self.train_batches(self.shard)
        if trainer is None:
            return Loader(length, epoch_batches, ranks=1)
        return Loader(
            length,
            (lambda epoch: epoch_batches(0)) if trainer.overfit_batches else epoch_batches,
            trainer.world_size,
            self._position if trainer.state.fn == "fit" and not trainer.state.stopped else None,
        )

    def some_training_batches(self) -> Iterator[Batch]:
        """Yield the first epoch's training batches, unsharded, as on a single rank."""
        length, epoch_batches = self.train_batches(Shard())
        return map(epoch_batches(0), range(length))

    def _evaluation_loader(self, name: str) -> Loader:
        length, make = self.evaluation_batches(name, self.shard)
        return Loader(length, lambda epoch: make, self.shard.ranks)

    def val_dataloader(self) -> Loader:
        return self._evaluation_loader("valid")

    def test_dataloader(self) -> Loader:
        return self._evaluation_loader("test")

    @property
    def predict_files(self) -> list[Path]:
        """The files that `predict` reads."""
        return [file for corpus in self._predicted() for file in corpus.files]

    def _predicted(self) -> Sequence[Corpus]:
        require(self.has("predict") or self.has("test"), "There is nothing to predict. Give --data.predict FILE.")
        return open_text(self._specs["predict"], self.encoding) if self.has("predict") else self.corpora("test")

    def predict_dataloader(self) -> Loader:
        """Shard the lines of `predict`, or else the test set's sources, across the ranks in contiguous chunks."""
        examples = [Example(number, line) for number, (line, *_) in enumerate(read_texts(self._predicted()))]
        rank, ranks, _ = self.shard
        size = min(_PREDICTED_AT_ONCE, -(-len(examples) // ranks))
        chunks = [examples[start : start + size] for start in range(0, len(examples), size)][rank::ranks] or [[]]
        filler = Batch.filler(paired=False)
        return Loader(len(chunks), lambda epoch: lambda n: dataclasses.replace(filler, examples=chunks[n]), ranks)

    def state_dict(self) -> dict[str, Any]:
        if not self.trainer or self.trainer.state.fn != "fit":
            return {}
        return self.cached("state", self._identity)

    def _identity(self) -> dict[str, Any]:
        content = {"train": self.training_text.digest, "valid": hash_of(self.all_examples("valid"))}
        return {name: f"text with hash {digest[:12]}" for name, digest in content.items()} | self.settings()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        changes = differences(state_dict, self.state_dict(), "data")
        if any("tokenizer" in name for name in changes) and not self._ignored_tokenizer_settings():
            changes = {name: change for name, change in changes.items() if "tokenizer" not in name}
        require(
            not changes,
            f"A resumed run must keep its data, but {list_changes(changes)}. "
            "To train the model further on other data, use --init_from with a new --out.",
        )


class OtherLoaders:
    """A substitute for the DataModule, used when a task's batches come from the user's own loaders."""

    contiguous = False
    order_seed: int | None = None

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer

    def has(self, name: str) -> bool:
        """Return False: the text of no split is available."""
        return False

    def use(self, vocabulary: Vocabulary | None) -> None:
        """Do nothing: the user's batches are already encoded."""

    def state_dict(self) -> dict[str, Any]:
        """Return no state, so a resumed run cannot check whether its data has changed."""
        return {}

    def train_dataloader(self) -> Sized:
        """Return the Trainer's training loader, which must have a length."""
        loader = training_loader(self.trainer)
        require(sized_len(loader), "The schedule needs the length of an epoch. Give the training loader a `__len__`.")
        return loader

    def __getattr__(self, name: str) -> Any:
        raise _NeedsDataModule(f"This needs `{name}` of one of lit_seq's DataModules. Pass one: fit(model, data).")


class _NeedsDataModule(UserError, AttributeError):
    pass


def tokenizer_settings(tokenizers: Sequence[Tokenizer]) -> dict[str, Any]:
    """Return the settings under which a DataModule would fit these tokenizers."""
    return dict(itertools.zip_longest(_TOKENIZERS, [tokenizer.describe() for tokenizer in tokenizers]))
