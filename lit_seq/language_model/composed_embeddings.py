"""Word embeddings composed of subword parts: Botha and Blunsom 2014; Bojanowski et al. 2017; Kim et al. 2016."""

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
from lit_seq.errors import require, say
from lit_seq.layers.embeddings import Embeddings
from lit_seq.part import Fraction, Positive
from lit_seq.readers.annotations import read_morphemes
from lit_seq.tokenization.tokenizers import UNK, Words, as_lines
from lit_seq.tokenization.vocabulary import Vocabulary

_MAX_PARTS = 48  # per word; a longer list keeps its start and its end
_MAX_CHARACTERS = 64  # per word; a longer word keeps its start and its end
_CNN_DIM = 32


class ComposedEmbeddings(Embeddings):
    """Adds to each word's embedding a vector composed of its parts: its morphemes, or else its character n-grams.

    An out-of-vocabulary word gets the unknown token's embedding, plus the vector of its own parts.

    Args:
        morphemes: A file with a word and its morphemes on each line. Unlisted words are split by longest match.
        shortest: The minimum n-gram length in characters. Each word boundary counts as a character.
        longest: The maximum n-gram length in characters.
        size: The maximum number of n-grams or morphemes with an embedding. Those in the most word types are kept.
        compose: `sum` adds the parts' embeddings and divides by the square root of their count; `cnn` uses a small CNN.
    """

    may_change_on_fine_tuning = ("morphemes",)
    _fixed = (*Embeddings._fixed, "morphemes", "shortest", "longest", "size", "compose")
    is_plain_table = False

    def __init__(
        self,
        morphemes: str | Path | None = None,
        shortest: Positive[int] = 3,
        longest: Positive[int] = 5,
        size: Positive[int] = 20_000,
        compose: Literal["sum", "cnn"] = "sum",
        scale: Positive[float] = 0.5,
        word_dropout: Fraction = 0.0,
    ) -> None:
        super().__init__(scale=scale, word_dropout=word_dropout)
        require(shortest <= longest, f"shortest is {shortest}, which is above longest, {longest}.")
        self.morphemes = morphemes
        self.shortest = shortest
        self.longest = longest
        self.size = size
        self.compose = compose
        self._part_ids: dict[str, int] = {}  # from 1
        self._analyses: dict[str, list[str]] = {}

    def build(self, vocabulary: Vocabulary, dim: int, paired: bool) -> None:
        super().build(vocabulary, dim, paired)
        self._tokenizers = vocabulary.source, vocabulary.target
        self.cnn = nn.Conv1d(_CNN_DIM, dim, 3, padding="same", bias=False) if self.compose == "cnn" else None
        self._make_parts()

    def _make_parts(self) -> None:
        """Create the parts' embedding table, and for each side a zero-padded buffer (V, P) of its tokens' part ids."""
        dim = self.target.embedding_dim
        self.parts = self._table(len(self._part_ids) + 1, dim if self.cnn is None else _CNN_DIM).to(self.target.weight)
        for side, tokenizer in zip(("source", "target"), self._tokenizers, strict=True):
            self.register_buffer(f"{side}_parts", self._padded_parts(["", "", *tokenizer.tokens[2:]]), persistent=False)

    def read_files(self, vocabulary: Vocabulary) -> None:
        """Read any morpheme file, and build the inventory of n-grams or morphemes from the vocabulary."""
        words = list(dict.fromkeys(token for tokenizer in vocabulary.tokenizers for token in tokenizer.tokens[2:]))
        if self.morphemes:
            normalize = vocabulary.target.normalize
            analyses = read_morphemes(self.morphemes).items()
            self._analyses = {normalize(word): list(map(normalize, parts)) for word, parts in analyses}
            words = [word for word in words if word in self._analyses]
            require(words, f"{self.morphemes} lists no word of the vocabulary. Check the file and the tokenizer.")
            say(f"Morphemes   {len(words):,} words of the vocabulary are listed in {self.morphemes}")
        counts = Counter(part for word in words for part in dict.fromkeys(self._split(word)))
        kept = [part for part, count in counts.most_common(self.size) if count > 1 or self.morphemes]
        self._part_ids = {part: number for number, part in enumerate(kept, 1)}
        self._make_parts()

    def get_extra_state(self) -> Tensor:
        stored = json.dumps({"parts": list(self._part_ids), "analyses": self._analyses})
        return torch.frombuffer(bytearray(stored.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        stored = json.loads(state.cpu().numpy().tobytes())
        if (stored["parts"], stored["analyses"]) != (list(self._part_ids), self._analyses):
            self._part_ids = {part: number for number, part in enumerate(stored["parts"], 1)}
            self._analyses = stored["analyses"]
            self._make_parts()

    def _split(self, word: str) -> list[str]:
        if word in self._analyses or not word:
            return self._analyses.get(word, [])
        word = word if len(word) <= _MAX_CHARACTERS else word[: _MAX_CHARACTERS // 2] + word[-_MAX_CHARACTERS // 2 :]
        if self.morphemes:
            return list(self._longest_morphemes(word))
        marked = f" {word} "
        sizes = range(self.shortest, min(self.longest, len(marked)) + 1)
        return [marked[at : at + size] for at in range(len(marked)) for size in sizes if at + size <= len(marked)]

    def _longest_morphemes(self, word: str) -> Iterator[str]:
        while word:
            part = next((word[:end] for end in range(len(word), 1, -1) if word[:end] in self._part_ids), word[0])
            word = word.removeprefix(part)
            yield part

    def _padded_parts(self, words: Sequence[str]) -> Tensor:
        known = ([self._part_ids[part] for part in self._split(word) if part in self._part_ids] for word in words)
        half = _MAX_PARTS // 2
        return pad([[*ids[:half], *ids[half:][-half:], 0] for ids in known])[0].to(self.target.weight.device)

    def _look_up(self, table: nn.Embedding, ids: Tensor) -> Tensor:
        listed = self.get_buffer("target_parts" if table is self.target else "source_parts")
        own = table(ids.masked_fill(ids >= table.num_embeddings, UNK))
        return self._drop_words(own + self._composed(listed[ids.flatten()]).view_as(own), ids, len(listed))

    def _composed(self, parts: Tensor) -> Tensor:
        """Compose the part ids (N, P) of N words into vectors (N, D)."""
        mask = parts > 0
        if self.cnn is None:
            summed = F.embedding_bag(parts, self.parts.weight, mode="sum", padding_idx=0)
            return summed / mask.sum(1, keepdim=True).clamp(min=1).to(summed.dtype).sqrt()
        features = self.cnn((self.parts(parts) * mask[:, :, None]).mT).relu()  # (N, D, P)
        return (features * mask[:, None]).amax(2)

    @torch.no_grad()
    def of_words(self, words: Sequence[str]) -> Tensor:
        """Return the input vectors (N, D) of any words, whether or not the vocabulary has them."""
        words = as_lines(words, "words")
        tokenizer = self._tokenizers[-1]
        require(isinstance(tokenizer, Words), "Whole words have vectors only under the tokenizer Words.")
        encoded = tokenizer.encode(words)
        require(all(len(ids) == 1 for ids in encoded), "Give single words, without spaces.")
        with reading_parts(self, words, encoded) as lines:
            ids = torch.tensor([index for (index,) in lines], dtype=torch.long, device=self.target.weight.device)
            return self.of_target(ids)


@contextlib.contextmanager
def reading_parts(embeddings: Embeddings, lines: Sequence[str], encoded: list[list[int]]) -> Iterator[list[list[int]]]:
    """Yield input ids for `lines`. With `ComposedEmbeddings`, unknown words get temporary ids inside this context."""
    if not (isinstance(embeddings, ComposedEmbeddings) and isinstance(tokenizer := embeddings._tokenizers[-1], Words)):
        yield encoded
        return
    vocabulary_parts = embeddings.get_buffer("target_parts")
    unseen: dict[str, int] = {}
    inputs = [ids.copy() for ids in encoded]
    for line, ids in zip(lines, inputs, strict=True):
        for position, word in enumerate(tokenizer.split(line)):
            if ids[position] == UNK and word != tokenizer.unknown:
                ids[position] = unseen.setdefault(word, len(vocabulary_parts) + len(unseen))
    unseen_parts = embeddings._padded_parts(list(unseen)) if unseen else vocabulary_parts[:0]
    padded = [F.pad(rows, (0, _MAX_PARTS + 1 - rows.shape[1])) for rows in (vocabulary_parts, unseen_parts)]
    embeddings.target_parts = torch.cat(padded)
    try:
        yield inputs
    finally:
        embeddings.target_parts = vocabulary_parts
