"""The models that every contestant builds."""

from dataclasses import dataclass

BATCH_TOKENS = 2048
LABEL_SMOOTHING = 0.1


@dataclass(frozen=True)
class Shape:
    """A pre-norm Transformer with all embeddings tied.

    `dropout` is on embeddings and residual branches; `inner_dropout` is on attention and feed-forward activations.
    """

    encoder_layers: int
    decoder_layers: int
    dim: int
    feed_forward_dim: int
    pieces: int
    inner_dropout: float
    dropout: float = 0.1
    heads: int = 4


REFERENCE = Shape(encoder_layers=3, decoder_layers=3, dim=256, feed_forward_dim=1024, pieces=8000, inner_dropout=0.1)
TINY = Shape(encoder_layers=3, decoder_layers=2, dim=128, feed_forward_dim=512, pieces=4000, inner_dropout=0.0)
BASE = Shape(6, 6, dim=512, feed_forward_dim=2048, pieces=8000, inner_dropout=0.1, heads=8)


@dataclass(frozen=True)
class LstmShape:
    """An LSTM language model with tied embeddings, and its batches."""

    layers: int = 2
    dim: int = 200
    dropout: float = 0.2
    batch_size: int = 20
    bptt: int = 35


LSTM = LstmShape()
