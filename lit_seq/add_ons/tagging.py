"""Multi-task training of a tagger with a language model, after Marvin and Linzen (2018)."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.errors import require
from lit_seq.kernels.dispatch import to_device
from lit_seq.layers.interfaces import Backbone, inference
from lit_seq.part import NonNegative, Positive
from lit_seq.readers.annotations import read_tagged
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.checkpoint import text_from_tensor, text_to_tensor
from lit_seq.tasks.task import Task
from lit_seq.tokenization.tokenizers import EOS
from lit_seq.tokenization.word_boundaries import space_ids

_SENTENCES_AT_ONCE = 128
_Tagged = list[list[tuple[str, str]]]  # each sentence's words, with their tags


class Tagging(AddOn):
    """An auxiliary head that predicts each word's tag after reading the word. It logs `tag_accuracy` and `tag_loss`.

    Each step also draws some tagged sentences at random, and reads each from a fresh state.

    Args:
        train: The tagged training sentences, in CoNLL columns or CoNLL-U.
        valid: The tagged validation sentences, in the same format as `train`.
        test: The tagged test sentences, in the same format as `train`.
        column: The tag's column, counted from 1. By default the last, or CoNLL-U's universal part of speech.
        weight: The weight of the mean tagging loss, relative to the language model's loss.
        batch_size: The number of tagged sentences drawn for each training batch.
    """

    name = "tag_loss"

    def __init__(
        self,
        train: str | Path,
        valid: str | Path | None = None,
        test: str | Path | None = None,
        column: Positive[int] | None = None,
        weight: NonNegative[float] = 1.0,
        batch_size: Positive[int] = 32,
    ) -> None:
        super().__init__()
        self.files = {"train": train, "valid": valid, "test": test}
        self.column = column
        self.weight = weight
        self.batch_size = batch_size
        self.tags: list[str] = []
        self.scores = ("tag_accuracy", "tag_loss") if valid else ()

    def check(self, task: Task) -> None:
        require(isinstance(task.network, Backbone), "Tagging is for language models.")
        self._dim = task.network.dim

    def _sentences(self, task: Task, split: str) -> _Tagged:
        file = self.files[split]
        return task.data.cached(
            ("tagged", file, self.column), lambda: file and list(read_tagged(file, self.column, task.data.encoding))
        )

    def start_run(self, task: Task) -> None:
        for split in self.files:  # so that a bad file is refused before training
            self._sentences(task, split)
        tags = sorted({tag for sentence in self._sentences(task, "train") for _, tag in sentence})
        new = sorted(set(tags) - set(self.tags or tags))
        require(not new, f"{self.files['train']} has tags that the model was not built for, such as {new[:3]}.")
        self._take_tags(self.tags or tags)
        self.to(task.device, task.dtype)  # type: ignore[arg-type]

    def _take_tags(self, tags: list[str]) -> None:
        if tags != self.tags:
            self.tags = tags
            self.head = nn.Linear(self._dim, len(tags))

    def get_extra_state(self) -> Tensor:
        return text_to_tensor(json.dumps(self.tags))

    def set_extra_state(self, state: Tensor) -> None:
        self._take_tags(json.loads(text_from_tensor(state)))

    def _logits(self, task: Task, sentences: Sequence[Sequence[str]]) -> Tensor:
        """Return the tag logits (N, tags) of all the words, each from the hidden state after the word's last token."""
        require(self.tags, "This model's tagger is not trained.")
        space = space_ids(task.vocabulary.target)
        spellings = iter(task.vocabulary.target.encode([word for words in sentences for word in words]))
        lines: list[list[int]] = [[] for _ in sentences]
        word_ends = []
        for row, words in enumerate(sentences):
            for number in range(len(words)):
                lines[row] += [*space, *next(spellings)] if number else next(spellings)
                word_ends.append((row, len(lines[row])))  # the inputs are shifted right by an initial EOS
        batch = Batch.of([[*line, EOS] for line in lines]).to(task.device)
        output = task.training_pass(batch) if self.training else task(batch)
        rows, ends = to_device(torch.tensor(word_ends, dtype=torch.long).view(-1, 2), task.device).T
        return self.head(output.hidden[rows, ends])

    def _predict(self, task: Task, sentences: Sequence[Sequence[str]]) -> list[Tensor]:
        """Return `_logits` in batches, without dropout."""
        with inference(task):
            starts = range(0, len(sentences), _SENTENCES_AT_ONCE)
            return [self._logits(task, sentences[start : start + _SENTENCES_AT_ONCE]) for start in starts]

    def _words_and_labels(self, sentences: _Tagged) -> tuple[list[list[str]], Tensor]:
        """Return each sentence's words, and the ids (N,) of all their tags: -1 for a tag that training never had."""
        ids = {tag: index for index, tag in enumerate(self.tags)}
        labels = torch.tensor([ids.get(tag, -1) for sentence in sentences for _, tag in sentence])
        return [[word for word, _ in sentence] for sentence in sentences], labels

    def penalty(self, step: Step) -> Tensor:
        sentences = self._sentences(step.task, "train")
        drawn = [sentences[row] for row in torch.randint(len(sentences), (self.batch_size,)).tolist()]
        words, labels = self._words_and_labels(drawn)
        logits = self._logits(step.task, words)
        return self.weight * step.batch.tokens * F.cross_entropy(logits, to_device(labels, logits.device))

    def tag(self, task: Task, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return the likeliest tag of each word."""
        best = (index for logits in self._predict(task, sentences) for index in logits.argmax(1).tolist())
        return [[self.tags[next(best)] for _ in words] for words in sentences]

    def evaluate(self, task: Task, split: str) -> dict[str, float]:
        """Return `tag_accuracy` and `tag_loss`. A tag unseen in training counts as wrong, and adds no loss."""
        if not (sentences := self._sentences(task, split)):
            return {}
        words, labels = self._words_and_labels(sentences)
        logits = torch.cat(self._predict(task, words)).float().cpu()
        return {
            "tag_accuracy": int((logits.argmax(1) == labels).sum()) / len(labels),
            "tag_loss": F.cross_entropy(logits, labels, ignore_index=-1).item(),
        }
