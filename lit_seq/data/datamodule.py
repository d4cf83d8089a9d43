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
from lit_seq.data.prepare import Corpus, Section, Texts, TrainingText, encode_sides, read_texts
from lit_seq.data.samplers import RowWeights
from lit_seq.errors import UserError, is_out_of_memory, require
from lit_seq.part import build, check_setting, differences, list_changes, plain
from lit_seq.readers.corpus import TextSpec, open_text
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.tokenizers import Tokenizer, Words
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.loop import batches_begun, training_loader

MakeBatch = Callable[[int], Batch]
"""Makes the batch of a given number."""

_TOKENIZERS = ("tokenizer", "target_tokenizer")
TEXT_SETTINGS = ("train", "valid", "test", "predict", "outliers", "lexicon", "pairs", "monolingual")
_PREDICTED_AT_ONCE = 2048
_USUAL_MARKER = "@@"
_SPLIT_WORD = re.compile(rf"[^\s@]{_USUAL_MARKER} \S")  # unlike the `@@ -1 +1 @@ ` of a diff


class Split(NamedTuple):
    """A validation or test set: its text, and a store for each side."""

    examples: list[Texts]
    stores: list[TokenStore]


class Shard(NamedTuple):
    """How one optimizer step is divided: among `ranks`, of which this is `rank`, and over `accumulate` batches."""

    rank: int = 0
    ranks: int = 1
    accumulate: int = 1


@dataclass(frozen=True)
class ModelNeeds:
    """All that a DataModule knows of the model, beside its vocabulary. The defaults suit a plain LightningModule.

    Attributes:
        tokenizer: What to fit in the place of a `SentencePiece` with no setting changed.
        fixed_shapes: Whether to pad training batches to a few shapes, with rows in which nothing counts.
        takes_fillers: Whether ranks may evaluate unequal numbers of batches, or a batch in which nothing counts.
        augmenter: Returns what rewrites the pairs into a target language.
        sampling_weights: Given an epoch and a step in it, returns the weights. A new object redraws the epoch's rest.
    """

    tokenizer: Tokenizer | None = None
    fixed_shapes: bool = False
    takes_fillers: bool = False
    augmenter: Callable[[str | None], Augmenter | None] | None = None
    sampling_weights: Callable[[int, int], RowWeights] | None = None


class Loader:
    """One rank's batches, as a pure function of the epoch and the batch's number.

    It is no `DataLoader`, because Lightning would shard and shuffle one of those again.

    Args:
        length: The batches in an epoch.
        epoch: Given an epoch's number, returns the function that makes its batches.
        ranks: The number of ranks among which the batches were shared out.
        position: Tells the epoch and the batch at which an iteration starts. By default, the next epoch's first.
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
        """Tell Lightning that this resumes. The position is the loop's own, so there is nothing more to save."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """See `state_dict`."""

    def __iter__(self) -> Iterator[Batch]:
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        require(
            self._ranks > 1 or not is_distributed or torch.distributed.get_world_size() == 1,
            "This loader was made for one rank, so all ranks would get the same batches. "
            "Give the Trainer the DataModule itself: fit(model, data).",
        )
        # As a generator, this asks for the position at the first draw, when Lightning has restored it.
        epoch, start = self._position() if self._position else (self._iterations, 0)
        self._iterations += 1
        yield from map(self.epoch(epoch), range(start, self._length))


class TextDataModule(LightningDataModule, ABC):
    """The base of the DataModules. Everything is prepared on first use and cached by content.

    Args:
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        seed: Chooses the held-out part.
        threads: The cores that preparation uses; by default all.

    Attributes:
        order_seed: Decides the order of the batches. A task sets it to its run's seed. Without one, the seed of
            `seed_everything` decides, or else `seed`.
        given: The vocabulary of a trained model, whose tokenizers are used in the place of new ones.
    """

    running = False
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
        self.encoding, self.seed, self.threads = encoding, seed, threads or usable_cores()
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

    # What a subclass writes

    @abstractmethod
    def open(self, spec: Any) -> Sequence[Corpus]:
        """Find the corpora that a setting names."""

    @abstractmethod
    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        """Return the facts of a `Vocabulary` that depend on which training lines are used."""

    @abstractmethod
    def describe_training(self) -> str:
        """Say what will be trained on, of all that is not held out."""

    @abstractmethod
    def train_batches(self, shard: Shard) -> tuple[int, Callable[[int], MakeBatch]]:
        """Return a rank's number of batches, and the function that lays out the epoch of a given number."""

    @abstractmethod
    def evaluation_batches(self, name: str, shard: Shard) -> tuple[int, MakeBatch]:
        """Return a rank's number of batches of a split, at least one, and the function that makes them."""

    def settings(self) -> dict[str, Any]:
        """Return what decides the examples trained on. A resumed run must not change it."""
        return {"seed": self.seed} | dict(zip(_TOKENIZERS, plain(self._unfitted, "tokenizer"), strict=False))

    # What the model tells it

    def connect(self, needs: ModelNeeds) -> None:
        """Serve a model until the Trainer is done. A task calls this, and `use`, as it is given to a Trainer."""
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
        """What `connect` was given."""
        return self._needs or ModelNeeds()

    # From the files to token stores

    def cached(self, key: Any, make: Callable[[], Any]) -> Any:
        """Return `make()`, remembered under `key` until the Trainer is done or a setting is assigned."""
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

    def sections(self, name: str) -> list[Section]:
        """Return what a split is read from. A held-out validation set has the training text's sections."""
        if name == "valid" and not self.has(name) and self.has("train"):
            name = "train"
        require(self.has(name), f"There is no {name} data. Give --data.{name} (in Python, `{name}=`).")
        return self.cached(("sections", name), lambda: self._open_sections(name))

    def _open_sections(self, name: str) -> list[Section]:
        return [Section(self.open(self._specs[name]))]

    def corpora(self, name: str) -> Sequence[Corpus]:
        """Return the corpora of all `sections`."""
        return [corpus for section in self.sections(name) for corpus in section.corpora]

    @property
    def training_text(self) -> TrainingText:
        """The training corpora, and which part of them is held out."""
        sections, hold_out = self.sections("train"), not self.has("valid")
        settings = self.running, self.seed, self.threads, getattr(self, "detect_word_lists", False)
        return self.cached("text", lambda: TrainingText(sections, hold_out, *settings))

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
        """Give the usual subword marker to any tokenizer that has none set, and meets text that is split by it."""

        def find_split_sides() -> list[bool]:
            sample = list(itertools.islice(read_texts(self.corpora("train")), 1000))
            counts = [sum(bool(_SPLIT_WORD.search(texts[side])) for texts in sample) for side in (0, -1)]
            return [10 * count > len(sample) for count in counts]

        sides = cached_json("subwords", self.training_text.digest, find_split_sides)
        for side, is_split in enumerate(sides if len(tokenizers) > 1 else [any(sides)]):
            description = tokenizers[side].describe()
            if is_split and description["init_args"].get("marker", "") is None:
                description["init_args"]["marker"] = _USUAL_MARKER
                tokenizers[side] = build(description)
        return tokenizers

    def _fit(self, tokenizers: list[Tokenizer]) -> Sequence[Tokenizer]:
        return self.training_text.fit(tokenizers)

    def with_tags(self, tokenizers: Sequence[Tokenizer], known: Vocabulary | None = None) -> Sequence[Tokenizer]:
        """Return fitted tokenizers with any language tags that this data needs, after those of a `known` model."""
        return tokenizers

    def refuse_other_tokenizers(self) -> None:
        """Refuse tokenizer settings that would be ignored, since the model has brought its own."""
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
        """The training text's ids, a store for each side."""
        tokenizers = self.tokenizers
        return self.cached(("train", *tokenizers), lambda: self.training_text.encode(tokenizers))

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokenizers, with facts about this training text."""
        stores = self.train_stores
        counts, text = stores[-1].counts, self.training_text
        if len(entries := np.flatnonzero(text.trained(text.entries))):  # or a dictionary's capitals would decide case
            counts = counts - np.bincount(stores[-1].joined(entries), minlength=len(counts))
        return Vocabulary(self.tokenizers, counts.tolist(), running=self.running, **self.measure(stores))

    def training_size(self) -> tuple[int, int]:
        """Return the number of examples trained on, and that of their target tokens."""
        return len(self.train_stores[-1]), len(self.train_stores[-1].ids)

    def all_examples(self, name: str) -> list[Texts]:
        """Return the text of `valid` or `test`."""
        if name == "valid" and not self.has(name) and self.has("train"):
            return self.cached(name, self.training_text.held_out_examples)
        examples = self.cached(name, lambda: list(read_texts(self.corpora(name))))
        require(examples, f"The {name} data holds no {self.unit}s.")
        return examples

    def examples(self, name: str) -> list[Texts]:
        """Return those of `all_examples` that are scored. No filter of training touches them."""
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
        """Return an epoch's randomness, which is the same on every rank."""
        is_given = self._needs and self.order_seed is not None
        seed = self.order_seed if is_given else int(os.environ.get("PL_GLOBAL_SEED", self.seed))
        return np.random.default_rng([seed or 0, epoch])

    def _position(self) -> tuple[int, int]:
        assert self.trainer is not None
        return self.trainer.current_epoch, batches_begun(self.trainer)

    def train_dataloader(self) -> Loader:
        trainer: Any = self.trainer
        length, lay_out = self.train_batches(self.shard)
        if trainer is None:
            return Loader(length, lay_out, ranks=1)
        return Loader(
            length,
            (lambda epoch: lay_out(0)) if trainer.overfit_batches else lay_out,
            trainer.world_size,
            self._position if trainer.state.fn == "fit" and not trainer.state.stopped else None,
        )

    def some_training_batches(self) -> Iterator[Batch]:
        """Yield an epoch's batches as one rank alone would have them."""
        length, lay_out = self.train_batches(Shard())
        return map(lay_out(0), range(length))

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
        """Deal out runs of the `predict` file's lines, or else of the test set's sources."""
        examples = [Example(number, line) for number, (line, *_) in enumerate(read_texts(self._predicted()))]
        rank, ranks, _ = self.shard
        size = min(_PREDICTED_AT_ONCE, -(-len(examples) // ranks))
        runs = [examples[start : start + size] for start in range(0, len(examples), size)][rank::ranks] or [[]]
        filler = Batch.filler(paired=False)
        return Loader(len(runs), lambda epoch: lambda n: dataclasses.replace(filler, examples=runs[n]), ranks)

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
    """Stands for the DataModule when a task's batches come from the user's own loaders."""

    running = False
    order_seed: int | None = None

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer

    def has(self, name: str) -> bool:
        """It has no text of any split."""
        return False

    def use(self, vocabulary: Vocabulary | None) -> None:
        """The batches are already encoded."""

    def state_dict(self) -> dict[str, Any]:
        """Nothing is known by which a resumed run could tell that its data has changed."""
        return {}

    def train_dataloader(self) -> Sized:
        """Return the Trainer's loader."""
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
