"""From token ids to vectors."""

from torch import Tensor, nn

from lit_seq.errors import require_positive
from lit_seq.spec import Part
from lit_seq.text.vocabulary import Vocabulary


class Embeddings(Part, nn.Module):
    """The tables of input vectors.

    Args:
        shared: Use one table for source and target when they have one tokenizer.
        scale: The length, on average, of a vector at the start.
    """

    def __init__(self, shared: bool = True, scale: float = 1.0) -> None:
        super().__init__()
        require_positive(scale=scale)
        self.shared, self.scale = shared, scale

    def build(self, vocabulary: Vocabulary, dim: int, paired: bool) -> None:
        """Make the tables, now that the vocabulary is known."""
        self.target = self._table(len(vocabulary.target), dim)
        apart = paired and not (self.shared and len(vocabulary.tokenizers) == 1)
        self.source = self._table(len(vocabulary.source), dim) if apart else None

    def _table(self, size: int, dim: int) -> nn.Embedding:
        table = nn.Embedding(size, dim)
        nn.init.normal_(table.weight, std=self.scale * dim**-0.5)
        return table

    def of_source(self, ids: Tensor) -> Tensor:
        """(B, S) to (B, S, D)."""
        return (self.source or self.target)(ids)

    def of_target(self, ids: Tensor) -> Tensor:
        """(B, T) to (B, T, D)."""
        return self.target(ids)
