"""Token embeddings, pretrained word vectors and source factors."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lit_seq.errors import require, say
from lit_seq.layers.dropout import drop
from lit_seq.part import Fraction, Part, Positive
from lit_seq.readers.annotations import read_vectors
from lit_seq.tokenization.sentence_piece import SPACE
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary


class Embeddings(Part, nn.Module):
    """The source and target token embeddings.

    Args:
        shared: Use one table for source and target when they have one tokenizer.
        scale: The expected L2 norm of an embedding at initialisation.
        word_dropout: The fraction of the vocabulary whose embeddings are zeroed in each training batch.
        max_norm: After each optimizer step, embeddings with a larger norm are rescaled to this norm.
        norm_type: The p of the p-norm that `max_norm` limits.
        vectors: A GloVe or word2vec text file that initialises a new model's embeddings; for pairs, the source's.
        target_vectors: A GloVe or word2vec text file that initialises a new model's target embeddings.
        frozen: Do not train the embeddings that are initialised from `vectors` or `target_vectors`.

    Attributes:
        is_plain_table: Whether a token's vector is just its row of the table.
    """

    may_change_on_resume: tuple[str, ...] = ("word_dropout",)
    may_change_on_fine_tuning: tuple[str, ...] = ("max_norm", "norm_type", "frozen")
    only_for_new_weights: tuple[str, ...] = ("vectors", "target_vectors")
    _fixed: tuple[str, ...] = ("shared", "scale", "vectors", "target_vectors", "frozen")
    _factor_ids = range(0)
    is_plain_table = True

    def __init__(
        self,
        shared: bool = True,
        scale: Positive[float] = 1.0,
        word_dropout: Fraction = 0.0,
        max_norm: Positive[float] | None = None,
        norm_type: float = 2.0,
        vectors: str | Path | None = None,
        target_vectors: str | Path | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__()
        require(norm_type > 0, f"norm_type must be above 0, but is {norm_type}.")
        require(vectors or target_vectors or not frozen, "frozen needs vectors to start from. Give vectors a file.")
        self.shared = shared
        self.scale = scale
        self.word_dropout = word_dropout
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.vectors = vectors
        self.target_vectors = target_vectors
        self.frozen = frozen

    def build(self, vocabulary: Vocabulary, dim: int, paired: bool) -> None:
        """Create the embedding tables for `vocabulary`. `paired` says whether the model also reads a source."""
        self.target = self._table(len(vocabulary.target), dim)
        self.one_vocabulary = len(vocabulary.tokenizers) == 1
        self._factor_ids = vocabulary.source.factor_ids
        separate = paired and not (self.shared and self.one_vocabulary)
        self.source = self._table(len(vocabulary.source), dim) if separate else None
        for _, table, _ in self._files(vocabulary):
            table.requires_grad_(not self.frozen)

    def _table(self, size: int, dim: int) -> nn.Embedding:
        table = nn.Embedding(size, dim)
        nn.init.normal_(table.weight, std=self.scale * dim**-0.5)
        return table

    def _files(self, vocabulary: Vocabulary) -> list[tuple[str | Path, nn.Embedding, Tokenizer]]:
        sides = [(self.vectors, self.source or self.target, vocabulary.source)]
        sides.append((self.target_vectors, self.target, vocabulary.target))
        return [(file, table, tokenizer) for file, table, tokenizer in sides if file]

    @torch.no_grad()
    def read_files(self, vocabulary: Vocabulary) -> None:
        """Load the pretrained vectors. This is called only for a new model."""
        for file, table, tokenizer in self._files(vocabulary):
            words = [token.removeprefix(SPACE) or token for token in tokenizer.tokens]  # a piece that starts a word
            known = read_vectors(file, table.embedding_dim, {*words, *tokenizer.tokens}, tokenizer.normalize)
            spellings = (token if token in known else word for token, word in zip(tokenizer.tokens, words, strict=True))
            rows = {row: known[word] for row, word in enumerate(spellings) if word in known}
            require(rows, f"{file} has a vector for none of the vocabulary's tokens. Check the file and the tokenizer.")
            table.weight[list(rows)] = torch.from_numpy(np.stack(list(rows.values()))).to(table.weight)
            say(f"Vectors     {len(rows):,} of {len(words):,} tokens ({len(rows) / len(words):.1%}) found in {file}")

    @torch.no_grad()
    def limit_norms(self) -> None:
        """Apply `max_norm` to all rows. `nn.Embedding` would rescale only those that each rank has looked up."""
        if not self.max_norm:
            return
        for table in (self.source, self.target):
            if table and table.weight.requires_grad:
                table.weight.renorm_(self.norm_type, 0, self.max_norm)

    def of_source(self, ids: Tensor) -> Tensor:
        """Embed source ids (B, S) as (B, S, D)."""
        return self._look_up(self.source or self.target, ids)

    def for_encoder(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the source embeddings (B, S, D) and their mask, with any source factors added to their tokens."""
        x = self.of_source(ids)
        return add_factors(x, ids >= self._factor_ids.start, mask) if self._factor_ids else (x, mask)

    def of_target(self, ids: Tensor) -> Tensor:
        """Embed target ids (B, T) as (B, T, D)."""
        return self._look_up(self.target, ids)

    def _look_up(self, table: nn.Embedding, ids: Tensor) -> Tensor:
        return self._drop_words(table(ids), ids, table.num_embeddings)

    def _drop_words(self, x: Tensor, ids: Tensor, words: int) -> Tensor:
        return x * drop(x.new_ones(words, 1), self.word_dropout)[ids] if self.training and self.word_dropout else x


def add_factors(x: Tensor, is_factor: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Add the vector of each source factor in `x` (B, S, D) to the next token's. Return the tokens and their mask.

    Sennrich and Haddow (2016) concatenate the vectors instead.
    """
    is_token = (~is_factor).long()
    positions = is_token.cumsum(1) - is_token  # how many tokens come before
    summed = torch.zeros_like(x).scatter_add(1, positions[:, :, None].expand_as(x), x)
    return summed, torch.arange(x.shape[1], device=x.device) < (mask & ~is_factor).sum(1, keepdim=True)
