"""A tagger trained beside a language model, after Marvin and Linzen (2018)."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.errors import require, require_not_negative, require_positive
from lit_seq.networks.interfaces import Backbone
from lit_seq.networks.modes import inference
from lit_seq.readers.conll import read_tagged
from lit_seq.special_ids import EOS
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.checkpoint import text_from_tensor, text_to_tensor
from lit_seq.tasks.task import Task
from lit_seq.tokenization.words import space_ids

_SENTENCES_AT_ONCE = 128


class Tagging(AddOn):
    """A second head, which gives a word's tag once the word is read. It logs `tag_accuracy` and `tag_loss`.

    Each step also draws some tagged sentences at random, and reads each from a fresh state.

    Args:
        train: The tagged sentences, in CoNLL columns or CoNLL-U.
        valid: Those to validate on.
        test: Those to test on.
        column: The tag's column, counted from 1. By default the last, or CoNLL-U's universal part of speech.
        weight: Multiplies the tags' mean loss.
        batch_size: The tagged sentences beside each batch.
    """

    name = "tag_loss"

    def __init__(
        self,
        train: str | Path,
        valid: str | Path | None = None,
        test: str | Path | None = None,
        column: int | None = None,
        weight: float = 1.0,
        batch_size: int = 32,
    ) -> None:
        super().__init__()
        require_positive(column=column, batch_size=batch_size)
        require_not_negative(weight=weight)
        self.files, self.column = {"train": train, "valid": valid, "test": test}, column
        self.weight, self.batch_size = weight, batch_size
        self.tags: list[str] = []
        self.scores = ("tag_accuracy", "tag_loss") if valid else ()

    def check(self, task: Task) -> None:
        require(isinstance(task.network, Backbone), "Tagging is for language models.")
        self._dim = task.network.dim

    def _sentences(self, task: Task, split: str) -> list[list[tuple[str, str]]]:
        file = self.files[split]
        return task.data.once(
            ("tagged", file, self.column), lambda: file and list(read_tagged(file, self.column, task.data.encoding))
        )

    def start_run(self, task: Task) -> None:
        for split in self.files:  # so that a fault shows now
            self._sentences(task, split)
        tags = sorted({tag for sentence in self._sentences(task, "train") for _, tag in sentence})
        new = sorted(set(tags) - set(self.tags or tags))
        require(not new, f"{self.files['train']} has tags that the model was not built for, such as {new[:3]}.")
        self._take_tags(self.tags or tags)
        self.to(task.device, task.dtype)  # type: ignore[arg-type]

    def _take_tags(self, tags: list[str]) -> None:
        if tags != self.tags:
            self.tags, self.head = tags, nn.Linear(self._dim, len(tags))

    def get_extra_state(self) -> Tensor:
        return text_to_tensor(json.dumps(self.tags))

    def set_extra_state(self, state: Tensor) -> None:
        self._take_tags(json.loads(text_from_tensor(state)))

    def _logits(self, task: Task, sentences: Sequence[Sequence[str]]) -> Tensor:
        """Return the scores (N, tags) of all the sentences' words, each from the vector after its last token."""
        tokenizer, lines, rows, places = task.bound.target, [], [], []
        space, encoded = space_ids(tokenizer), iter(tokenizer.encode([word for words in sentences for word in words]))
        for row, words in enumerate(sentences):
            line: list[int] = []
            for number, _ in enumerate(words):
                line += [*(space if number else ()), *next(encoded)]
                rows.append(row)
                places.append(len(line))  # the inputs start with an end of line
            lines.append([*line, EOS])
        batch = Batch.of(lines).to(task.device)
        return self.head((task.training_pass(batch) if self.training else task(batch)).hidden[rows, places])

    def penalty(self, step: Step) -> Tensor:
        known = self._sentences(step.task, "train")
        sentences = [known[row] for row in torch.randint(len(known), (self.batch_size,)).tolist()]
        logits = self._logits(step.task, [[word for word, _ in sentence] for sentence in sentences])
        numbers = {tag: number for number, tag in enumerate(self.tags)}
        tags = torch.tensor([numbers[tag] for sentence in sentences for _, tag in sentence], device=logits.device)
        return self.weight * step.batch.tokens * F.cross_entropy(logits, tags)

    def tag(self, task: Task, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return the likeliest tag of each word."""
        require(self.tags, "This model's tagger is not trained.")
        best = iter([number for logits in self._read(task, sentences) for number in logits.argmax(1).tolist()])
        return [[self.tags[next(best)] for _ in words] for words in sentences]

    def _read(self, task: Task, sentences: Sequence[Sequence[str]]) -> list[Tensor]:
        with inference(task):
            starts = range(0, len(sentences), _SENTENCES_AT_ONCE)
            return [self._logits(task, sentences[at : at + _SENTENCES_AT_ONCE]) for at in starts]

    def evaluate(self, task: Task, split: str) -> dict[str, float]:
        """A tag that training never had counts as wrong, and is left out of the loss."""
        if not (sentences := self._sentences(task, split)):
            return {}
        require(self.tags, "This model's tagger is not trained.")
        logits = torch.cat(self._read(task, [[word for word, _ in sentence] for sentence in sentences])).float().cpu()
        numbers = {tag: number for number, tag in enumerate(self.tags)}
        tags = torch.tensor([numbers.get(tag, -1) for sentence in sentences for _, tag in sentence])
        return {
            "tag_accuracy": int((logits.argmax(1) == tags).sum()) / len(tags),
            "tag_loss": F.cross_entropy(logits, tags, ignore_index=-1).item(),
        }
