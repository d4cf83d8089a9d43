"""The relational memory core: Santoro et al. 2018, "Relational Recurrent Neural Networks"."""

from typing import Literal

import torch
from torch import Tensor, nn

from lit_seq.layers.dropout import Dropout
from lit_seq.layers.interfaces import Backbone, Init, Output, initialize
from lit_seq.layers.transformer_layers import attend
from lit_seq.part import Fraction, NonNegative, Positive


class RelationalMemory(Backbone):
    """A recurrent memory of several slots, which attend to each other and to each new input.

    Each layer of the MLP has its own weights, and each slot is normalised by itself.

    Args:
        dim: The size of the embeddings and of the output.
        slots: The number of memory slots.
        heads: The number of attention heads. A slot has size `heads * head_dim`.
        head_dim: The size of each head's values.
        key_dim: The size of each head's queries and keys.
        blocks: The number of times that attention and the MLP are applied at each time step.
        mlp_layers: The number of layers in the MLP.
        gates: Whether there is an input and a forget gate per `unit` or per `slot`.
        dropout: The dropout rate on the input and on the output.
        dropout_warmup: The number of epochs over which dropout rises from 0 to its full rate.
        init: The weight initialisation, such as `orthogonal` (Saxe et al. 2014).
    """

    _fixed = ("dim", "slots", "heads")
    runs_in_bfloat16 = True

    def __init__(
        self,
        dim: Positive[int] = 192,
        slots: Positive[int] = 1,
        heads: Positive[int] = 4,
        head_dim: Positive[int] = 48,
        key_dim: Positive[int] = 16,
        blocks: Positive[int] = 1,
        mlp_layers: Positive[int] = 2,
        gates: Literal["unit", "slot"] = "unit",
        dropout: Fraction = 0.4,
        dropout_warmup: NonNegative[float] = 12,
        init: Init = "torch",
    ) -> None:
        super().__init__()
        self.dim = dim
        self.slots = slots
        self.heads = heads
        self.blocks = blocks
        self.dropout_warmup = dropout_warmup
        self.width = width = heads * head_dim
        self._sizes = [key_dim, key_dim, head_dim]
        projected = heads * sum(self._sizes)
        gated = 2 * width if gates == "unit" else 2
        self.input = nn.Linear(dim, width)
        self.dropout = Dropout(dropout)
        self.query_key_value = nn.Sequential(nn.Linear(width, projected), nn.LayerNorm(projected))
        layers = [layer for _ in range(mlp_layers) for layer in (nn.Linear(width, width), nn.ReLU())]
        self.mlp = nn.Sequential(*layers[:-1])
        self.attention_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.input_gates = nn.Linear(width, gated)
        self.memory_gates = nn.Linear(width, gated, bias=False)
        with torch.no_grad():
            self.input_gates.bias.zero_()[gated // 2 :] = 1  # a forget-gate bias of 1
        self.output = nn.Linear(slots * width, dim)
        initialize(self, init)

    def initial_state(self, x: Tensor) -> Tensor:
        return torch.eye(self.slots, self.width, dtype=x.dtype, device=x.device).repeat(len(x), 1, 1)

    def forward(self, x: Tensor, state: Tensor) -> Output:
        x = self.input(self.dropout(x * self.dim**0.5))
        memory = state
        memories = []
        for row, input_logits in zip(x.split(1, 1), self.input_gates(x).split(1, 1), strict=True):
            input_gate, forget_gate = (input_logits + self.memory_gates(memory.tanh())).sigmoid().chunk(2, 2)
            memory = input_gate * self._attend(torch.cat([memory, row], 1)).tanh() + forget_gate * memory
            memories.append(memory.flatten(1))
        return Output(self.dropout(self.output(torch.stack(memories, 1))), memory)

    def _attend(self, rows: Tensor) -> Tensor:
        """Self-attend over the slots and the input (B, slots + 1, width), and return the candidate memory."""
        for block in range(self.blocks, 0, -1):
            heads = self.query_key_value(rows).unflatten(2, (self.heads, -1)).transpose(1, 2)
            query, key, value = heads.split(self._sizes, 3)
            if block == 1:  # nothing reads the input's row after this
                rows, query = rows[:, :-1], query[:, :, :-1]
            rows = self.attention_norm(rows + attend(query, key, value, None).transpose(1, 2).flatten(2))
            rows = self.mlp_norm(rows + self.mlp(rows))
        return rows
