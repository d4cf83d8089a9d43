"""What all DataModules share: opening the files, the tokenizers, the held-out part, and resuming."""

import functools
import itertools
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from lightning.pytorch import LightningDataModule

from lit_seq.batch import Batch, Example
from lit_seq.cores import usable_cores
from lit_seq.data.cache import cached, hash_of
from lit_seq.data.loader import Loader
from lit_seq.data.store import TokenStore
from lit_seq.data.training_text import Texts, TrainingText, encode_sides, read_texts
from lit_seq.errors import is_out_of_memory, require, require_kind, require_not_negative, require_positive
from lit_seq.part import Part, assigned_from_outside, build, differences, list_changes, plain
from lit_seq.readers.corpus import PairCorpus, TextCorpus, TextSpec, open_text
from lit_seq.tokenization.sentence_piece import SentencePiece
from lit_seq.tokenization.tokenizers import Tokenizer, Words
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.lightning_internals import batches_begun

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

_TOKENIZERS = ("tokenizer", "target_tokenizer")
_OTHER_TEXTS = ("predict", "pairs", "monolingual")  # beside the splits
_READ_ONCE = (*_TOKENIZERS, *_OTHER_TEXTS)
_PREDICTED_AT_ONCE = 2048
_USUAL_MARKER = "@@"
_SPLIT_WORD = re.compile(rf"[^\s@]{_USUAL_MARKER} \S")  # unlike the `@@ -1 +1 @@ ` of a diff


@dataclass
class Split:
    """A validation or test set: its text, and a store for each side."""

    examples: list[Texts]
    stores: list[TokenStore]


class Layout(NamedTuple):
    """How one optimizer step is divided: among `ranks`, of which this is `rank`, and over `accumulate` batches."""

    rank: int = 0
    ranks: int = 1
    accumulate: int = 1


class TextDataModule(LightningDataModule, ABC):
    """The base of the DataModules. Everything is prepared on first use and cached by content.

    Args:
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        seed: Chooses the held-out part.
        threads: The cores that preparation uses; by default all.

    Attributes:
        order_seed: Decides the order of the batches. A task sets it to its run's seed. Without one, the seed of
            `seed_everything` decides, or else `seed`.
        given: The vocabulary that `use` was called with.
    """

    running = False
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
        require_positive(threads=threads)
        require_not_negative(seed=seed)
        self._specs, self._predict, self._chosen = splits, predict, build(list(tokenizers))
        for tokenizer in self._chosen:
            require_kind("tokenizer", tokenizer, Tokenizer)
        self.encoding, self.seed, self.threads = encoding, seed, threads or usable_cores()
        self.order_seed: int | None = None
        self.given: Vocabulary | None = None
        self._memo: dict[Any, Any] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        is_read_once = name in (*vars(self).get("_specs", ()), *_READ_ONCE) and assigned_from_outside(self)
        require(not is_read_once, f"This {type(self).__name__} cannot change its {name}. Make a new one with it.")
        super().__setattr__(name, value)

    def _set_hyperparameters(self, arguments: dict[str, Any]) -> None:
        """Fill `hparams` with plain values. Checkpoints hold them, so text that was given in Python is left out."""
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                is_text = name in (*self._specs, *_OTHER_TEXTS) and not isinstance(value, str | Path | None)
                self.hparams[name] = f"a {type(value).__name__}" if is_text else plain(value, name)

    @abstractmethod
    def open(self, spec: Any) -> Sequence[PairCorpus | TextCorpus]:
        """Find the corpora that a setting names."""

    @abstractmethod
    def measure(self, stores: list[TokenStore]) -> dict[str, Any]:
        """Return the facts of a `Vocabulary` that depend on which training lines are used."""

    @abstractmethod
    def describe_training(self) -> str:
        """Say what will be trained on, of all that is not held out."""

    @abstractmethod
    def train_batches(self, layout: Layout) -> tuple[int, Callable[[int], Callable[[int], Batch]]]:
        """Return a rank's number of batches, and the function that lays out the epoch of a given number."""

    @abstractmethod
    def evaluation_batches(self, name: str, layout: Layout) -> tuple[int, Callable[[int], Batch]]:
        """Return a rank's number of batches of a split, at least one, and the function that makes the n-th."""

    def settings(self) -> dict[str, Any]:
        """Return what decides the examples trained on. A resumed run must not change it."""
        return {"seed": self.seed} | dict(zip(_TOKENIZERS, self._described(), strict=False))

    @property
    def _task(self) -> "Task | None":
        """The Trainer's module, unless that is a plain LightningModule, which gets the text as it is."""
        module = self.trainer.lightning_module if self.trainer else None
        return cast("Task", module) if isinstance(module, Part) else None

    @property
    def _unfitted(self) -> list[Tokenizer]:
        """The tokenizers to fit. A `SentencePiece` with no setting changed gives way to the task's usual one."""
        usual, untouched = getattr(self._task, "usual_tokenizer", None), SentencePiece().describe()
        return [usual if usual is not None and each.describe() == untouched else each for each in self._chosen]

    def _described(self) -> list[dict[str, Any]]:
        return [tokenizer.describe() for tokenizer in self._unfitted]

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        """Return `make()`, remembered under `key` until the Trainer is done."""
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def has(self, name: str) -> bool:
        """Whether the split `name` was given."""
        return self._specs.get(name) is not None

    def corpora(self, name: str) -> Sequence[PairCorpus | TextCorpus]:
        """Return what the split `name` is read from."""
        self._require(name)
        return self.once(("corpora", name), lambda: self.open(self._specs[name]))

    def _require(self, name: str) -> None:
        require(self.has(name), f"There is no {name} data. Give --data.{name} (in Python, `{name}=`).")

    @property
    def training_text(self) -> TrainingText:
        """The training corpora, less any part held out."""
        held = not self.has("valid")
        return self.once(
            "text", lambda: TrainingText(self.corpora("train"), held, self.running, self.seed, self.threads)
        )

    def use(self, vocabulary: Vocabulary | None) -> None:
        """Encode with a model's tokenizers, if it has any, instead of fitting new ones."""
        self.given = vocabulary

    def refuse_other_tokenizers(self) -> None:
        """Refuse tokenizer settings that would be ignored, since the model has brought its own."""
        changes = self._ignored_tokenizer_settings()
        require(
            not changes,
            f"A trained model keeps its tokenizers, but {list_changes(changes)}. "
            "Leave that setting out, or train a new model.",
        )

    def _ignored_tokenizer_settings(self) -> dict[str, tuple[Any, Any]]:
        if [each.describe() for each in self._chosen] == [self.default_tokenizer().describe()]:
            return {}
        in_use, asked = tokenizer_settings(self.tokenizers), tokenizer_settings(self._unfitted)
        changes = differences(in_use, asked, "data")
        return {name: change for name, change in changes.items() if not name.endswith(".marker") or change[1]}

    @property
    def tokenizers(self) -> Sequence[Tokenizer]:
        """The model's tokenizers if it has any, or else those fitted on the training text."""
        if given := getattr(self._task, "vocabulary", None) or self.given:
            return given.tokenizers
        return self.once(("tokenizers", hash_of(self._described())), lambda: self.with_tags(self._fit_tokenizers()))

    def with_tags(self, tokenizers: Sequence[Tokenizer], known: Vocabulary | None = None) -> Sequence[Tokenizer]:
        """Return fitted tokenizers with any tags that this data needs, after those that a model has `known`."""
        return tokenizers

    def _fit_tokenizers(self) -> list[Tokenizer]:
        """Fit the tokenizers, with the usual marker for any that has none set and meets text split by it."""

        def write(folder: Path) -> None:
            sample = list(itertools.islice(read_texts(self.corpora("train")), 1000))
            (folder / "sides.json").write_text(json.dumps([_is_split(sample, side) for side in (0, -1)]))

        sides = json.loads((cached("subwords", self.training_text.digest, write) / "sides.json").read_text())
        tokenizers = self._unfitted
        for side, split in enumerate(sides if len(tokenizers) > 1 else [any(sides)]):
            description = tokenizers[side].describe()
            if split and description["init_args"].get("marker", "") is None:
                description["init_args"]["marker"] = _USUAL_MARKER
                tokenizers[side] = build(description)
        return self.training_text.fit(self._for_fitting(tokenizers))

    def _for_fitting(self, tokenizers: list[Tokenizer]) -> list[Tokenizer]:
        return tokenizers

    @property
    def train_stores(self) -> list[TokenStore]:
        """The training text's ids, a store for each side."""
        tokenizers = self.tokenizers
        return self.once(("train", *tokenizers), lambda: self.training_text.encode(tokenizers))

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokenizers, with facts about this training text."""
        stores = self.train_stores
        return Vocabulary(self.tokenizers, stores[-1].counts.tolist(), running=self.running, **self.measure(stores))

    def examples(self, name: str) -> list[Texts]:
        """Return the text of `valid` or `test`. No filter touches it."""
        if name == "valid" and not self.has(name) and self.has("train"):
            return self.once(name, self.training_text.held_out_examples)
        examples = self.once(name, lambda: list(read_texts(self.corpora(name))))
        require(examples, f"The {name} data holds no {self.unit}s.")
        return examples

    def split(self, name: str) -> Split:
        """Return `valid` or `test`, encoded."""
        examples, tokenizers = self.examples(name), self.tokenizers
        sides = min(2, len(examples[0]))
        return self.once((name, *tokenizers), lambda: Split(examples, encode_sides(examples, tokenizers, sides)))

    def check(self, stage: str) -> None:
        """Read and prepare all that `stage` needs, so that any fault in the files shows now."""
        if stage == "fit":
            self.corpora("train")
            for name in ("valid", "test") if self.has("test") else ("valid",):
                self.examples(name)
            self.measure(self.train_stores)
        elif stage != "predict":
            for name in ["valid"] if stage == "validate" else ["test", *filter(self.has, ("outliers", "lexicon"))]:
                self.examples(name)

    def prepare_data(self) -> None:
        """Fill this node's cache, while its other ranks wait."""
        if self.trainer and self.trainer.state.fn:
            self.check(self.trainer.state.fn.value)

    def teardown(self, stage: str) -> None:
        self._memo.clear()  # the files may change before the next call

    def on_exception(self, exception: BaseException) -> None:
        self._memo.clear()
        if is_out_of_memory(exception):
            exception.add_note(
                f"Lower --data.{self.batch_setting} (now {getattr(self, self.batch_setting)}). "
                "Raising --trainer.accumulate_grad_batches by the same factor keeps the size of a step."
            )

    @property
    def layout(self) -> Layout:
        """How the Trainer divides a step."""
        trainer = self.trainer
        return Layout(trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches) if trainer else Layout()

    def random(self, epoch: int) -> np.random.Generator:
        """Return an epoch's randomness, which is the same on every rank."""
        seed = int(os.environ.get("PL_GLOBAL_SEED", self.seed)) if self.order_seed is None else self.order_seed
        return np.random.default_rng([seed, epoch])

    def _position(self) -> tuple[int, int]:
        assert self.trainer is not None
        return self.trainer.current_epoch, batches_begun(self.trainer)

    def train_dataloader(self) -> Loader:
        length, lay_out = self.train_batches(self.layout)
        if self.trainer and self.trainer.overfit_batches:  # type: ignore[attr-defined]
            first = lay_out(0)
            lay_out = lambda _: first  # noqa: E731
        fitting = self.trainer and self.trainer.state.fn == "fit" and not self.trainer.state.stopped
        return Loader(
            length,
            lay_out,
            self._position if fitting else None,
            pinned=bool(self.trainer and self.trainer.strategy.root_device.type == "cuda"),
            ranks=self.layout.ranks,
        )

    def some_training_batches(self) -> Iterator[Batch]:
        """Yield an epoch's batches as one rank alone would have them."""
        length, lay_out = self.train_batches(Layout())
        return map(lay_out(0), range(length))

    def _evaluation_loader(self, name: str) -> Loader:
        length, make = self.evaluation_batches(name, self.layout)
        return Loader(length, lambda _: make, ranks=self.layout.ranks)

    def val_dataloader(self) -> Loader:
        return self._evaluation_loader("valid")

    def test_dataloader(self) -> Loader:
        return self._evaluation_loader("test")

    @property
    def predict_files(self) -> list[Path]:
        """The files that `predict` reads."""
        return [file for corpus in self._predicted() for file in corpus.files]

    def _predicted(self) -> Sequence[PairCorpus | TextCorpus]:
        require(self._predict is not None or self.has("test"), "There is nothing to predict. Give --data.predict FILE.")
        return self.corpora("test") if self._predict is None else open_text(self._predict, self.encoding)

    def predict_dataloader(self) -> Loader:
        """Deal out runs of the `predict` file's lines, or else of the test set's sources."""
        examples = [Example(number, line) for number, (line, *_) in enumerate(read_texts(self._predicted()))]
        rank, ranks, _ = self.layout
        size = min(_PREDICTED_AT_ONCE, -(-len(examples) // ranks))
        runs = [examples[start : start + size] for start in range(0, len(examples), size)][rank::ranks] or [[]]
        return Loader(len(runs), lambda _: functools.partial(_text_batch, runs))

    def state_dict(self) -> dict[str, Any]:
        if not self.trainer or self.trainer.state.fn != "fit":
            return {}
        return self.once("state", self._identity)

    def _identity(self) -> dict[str, Any]:
        content = {"train": self.training_text.digest, "valid": hash_of(TextDataModule.examples(self, "valid"))}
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


def tokenizer_settings(tokenizers: Sequence[Tokenizer]) -> dict[str, Any]:
    """Return the settings under which a DataModule would fit these tokenizers."""
    return dict(itertools.zip_longest(_TOKENIZERS, [tokenizer.describe() for tokenizer in tokenizers]))


def _is_split(examples: list[Texts], side: int) -> bool:
    """Whether over a tenth of a side's lines hold a word that is split by the usual marker."""
    return 10 * sum(bool(_SPLIT_WORD.search(texts[side])) for texts in examples) > len(examples)


def _text_batch(runs: list[list[Example]], number: int) -> Batch:
    batch = Batch.filler(paired=False)
    batch.examples = runs[number]
    return batch
