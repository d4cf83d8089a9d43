"""Input vectors made of a word's parts: Botha and Blunsom 2014; Bojanowski et al. 2017; Kim et al. 2016."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.batch import pad
from lit_seq.errors import require, require_choice, require_positive
from lit_seq.layers.embeddings import Embeddings
from lit_seq.messages import say
from lit_seq.readers.morphemes import read_morphemes
from lit_seq.special_ids import UNK
from lit_seq.tasks.checkpoint import text_from_tensor, text_to_tensor
from lit_seq.tokenization.segments import as_lines
from lit_seq.tokenization.tokenizers import Words
from lit_seq.tokenization.vocabulary import Vocabulary

_MOST_PARTS = 48  # of one word: half from its start, and half from its end
_LONGEST_WORD = 64  # characters, likewise
_CNN_DIM, _CNN_WIDTH = 32, 3


class ComposedEmbeddings(Embeddings):
    """Adds to each word's own vector one that is made of its morphemes, or else of its character n-grams.

    A word outside the vocabulary gets the unknown word's vector, and its own parts.

    Args:
        morphemes: A file with a word and its morphemes on each line. Other words are cut into the longest known ones.
        shortest: The fewest characters in an n-gram. The start and the end of a word count as one each.
        longest: The most.
        size: The most parts that get a vector. Those that the most words share are kept.
        compose: The `sum` of the parts' vectors over the root of their number, or a small `cnn` that reads them.
    """

    _fixed = (*Embeddings._fixed, "morphemes", "shortest", "longest", "size", "compose")

    is_plain_table = False

    def __init__(
        self,
        morphemes: str | Path | None = None,
        shortest: int = 3,
        longest: int = 5,
        size: int = 20_000,
        compose: Literal["sum", "cnn"] = "sum",
        scale: float = 0.5,
        word_dropout: float = 0.0,
    ) -> None:
        super().__init__(scale=scale, word_dropout=word_dropout)
        require_positive(shortest=shortest, longest=longest, size=size)
        require(shortest <= longest, f"shortest is {shortest}, which is above longest, {longest}.")
        require_choice("compose", compose, "sum", "cnn")
        self.morphemes, self.shortest, self.longest = morphemes, shortest, longest
        self.size, self.compose = size, compose
        self._numbers: dict[str, int] = {}  # of the parts, from 1
        self._analyses: dict[str, list[str]] = {}

    def build(self, vocabulary: Vocabulary, dim: int, paired: bool) -> None:
        super().build(vocabulary, dim, paired)
        self._tokenizers = vocabulary.source, vocabulary.target
        self.cnn = nn.Conv1d(_CNN_DIM, dim, _CNN_WIDTH, padding="same", bias=False) if self.compose == "cnn" else None
        self._make_parts()

    def _make_parts(self) -> None:
        """Make the table of parts, and list the parts (V, P) of each side's tokens. 0 fills the lists."""
        dim = self.target.embedding_dim
        self.parts = self._table(len(self._numbers) + 1, dim if self.cnn is None else _CNN_DIM).to(self.target.weight)
        for side, tokenizer in zip(("source", "target"), self._tokenizers, strict=True):
            self.register_buffer(f"{side}_parts", self._listed(["", "", *tokenizer.tokens[2:]]), persistent=False)

    def read_files(self, vocabulary: Vocabulary) -> None:
        """Choose the parts."""
        words = list(dict.fromkeys(token for each in vocabulary.tokenizers for token in each.tokens[2:]))
        if self.morphemes:
            normalize = vocabulary.target.normalize
            analyses = read_morphemes(self.morphemes).items()
            self._analyses = {normalize(word): list(map(normalize, parts)) for word, parts in analyses}
            words = [word for word in words if word in self._analyses]
            require(words, f"{self.morphemes} lists no word of the vocabulary. Check the file and the tokenizer.")
            say(f"Morphemes   {len(words):,} words of the vocabulary are listed in {self.morphemes}")
        counts = Counter(part for word in words for part in dict.fromkeys(self._split(word)))
        kept = [part for part, count in counts.most_common(self.size) if count > 1 or self.morphemes]
        self._numbers = {part: number for number, part in enumerate(kept, 1)}
        self._make_parts()

    def get_extra_state(self) -> Tensor:
        return text_to_tensor(json.dumps({"parts": list(self._numbers), "analyses": self._analyses}))

    def set_extra_state(self, state: Tensor) -> None:
        stored = json.loads(text_from_tensor(state))
        if (stored["parts"], stored["analyses"]) != (list(self._numbers), self._analyses):
            self._numbers = {part: number for number, part in enumerate(stored["parts"], 1)}
            self._analyses = stored["analyses"]
            self._make_parts()

    def _split(self, word: str) -> list[str]:
        if word in self._analyses or not word:
            return self._analyses.get(word, [])
        word = word if len(word) <= _LONGEST_WORD else word[: _LONGEST_WORD // 2] + word[-_LONGEST_WORD // 2 :]
        if self.morphemes:
            return list(self._longest_morphemes(word))
        marked, sizes = f" {word} ", range(self.shortest, min(self.longest, len(word) + 2) + 1)
        return [marked[at : at + size] for at in range(len(marked)) for size in sizes if at + size <= len(marked)]

    def _longest_morphemes(self, word: str) -> Iterator[str]:
        while word:
            part = next((word[:end] for end in range(len(word), 1, -1) if word[:end] in self._numbers), word[0])
            word = word.removeprefix(part)
            yield part

    def _listed(self, words: Sequence[str]) -> Tensor:
        known = ([self._numbers[part] for part in self._split(word) if part in self._numbers] for word in words)
        half = _MOST_PARTS // 2
        return pad([[*ids[:half], *ids[half:][-half:], 0] for ids in known])[0].to(self.target.weight.device)

    def _look_up(self, table: nn.Embedding, ids: Tensor) -> Tensor:
        listed = self.get_buffer("target_parts" if table is self.target else "source_parts")
        own = table(ids.masked_fill(ids >= table.num_embeddings, UNK))
        return self._drop_words(own + self._composed(listed[ids.flatten()]).view_as(own), ids, len(listed))

    def _composed(self, parts: Tensor) -> Tensor:
        """(N, P) to (N, D)."""
        mask = parts > 0
        if self.cnn is None:
            summed = F.embedding_bag(parts, self.parts.weight, mode="sum", padding_idx=0)
            return summed / mask.sum(1, keepdim=True).clamp(min=1).to(summed.dtype).sqrt()
        features = self.cnn((self.parts(parts) * mask[:, :, None]).mT).relu()  # (N, D, P)
        return (features * mask[:, None]).amax(2)

    @torch.no_grad()
    def of_words(self, words: Sequence[str]) -> Tensor:
        """Return the input vectors (N, D) of any words, whether or not the vocabulary has them."""
        words, tokenizer = as_lines(words, "words"), self._tokenizers[-1]
        require(isinstance(tokenizer, Words), "Whole words have vectors only under the tokenizer Words.")
        encoded = tokenizer.encode(words)
        require(all(len(ids) == 1 for ids in encoded), "Give single words, without spaces.")
        with reading_parts(self, words, encoded) as lines:
            ids = torch.tensor([index for (index,) in lines], dtype=torch.long, device=self.target.weight.device)
            return self.of_target(ids)


@contextlib.contextmanager
def reading_parts(embeddings: Embeddings, lines: Sequence[str], encoded: list[list[int]]) -> Iterator[list[list[int]]]:
    """Yield the ids to read for `lines`. While this lasts, composed embeddings have ids for their unknown words."""
    if not (isinstance(embeddings, ComposedEmbeddings) and isinstance(tokenizer := embeddings._tokenizers[-1], Words)):
        yield encoded
        return
    usual, unseen, inputs = embeddings.get_buffer("target_parts"), dict[str, int](), [ids.copy() for ids in encoded]
    for line, ids in zip(lines, inputs, strict=True):
        for place, word in enumerate(tokenizer.split(line)):
            if ids[place] == UNK and word != tokenizer.unknown:
                ids[place] = unseen.setdefault(word, len(usual) + len(unseen))
    added = embeddings._listed(list(unseen)) if unseen else usual[:0]
    embeddings.target_parts = torch.cat([F.pad(each, (0, _MOST_PARTS + 1 - each.shape[1])) for each in (usual, added)])
    try:
        yield inputs
    finally:
        embeddings.target_parts = usual
