"""Our models as search sees them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lit_seq.decoding.stepper import Stepper
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head
from lit_seq.networks.interfaces import EncoderDecoder
from lit_seq.networks.state import State, map_state, select_rows


class TranslationStepper:
    """A `Stepper` that translates `source` (B, S), whose mask is `mask`."""

    def __init__(
        self, embeddings: Embeddings, network: EncoderDecoder, head: Head, source: Tensor, mask: Tensor
    ) -> None:
        self._embeddings, self._network, self._head = embeddings, network, head
        self._memory = map_state(Tensor.contiguous, network.encode(*embeddings.for_encoder(source, mask)))
        self._state: State = None
        self._shape = (len(source), 1)

    def step(self, tokens: Tensor, rows: Tensor | None = None) -> Tensor:
        output = self._network.decode(self._embeddings.of_target(tokens[:, None]), self._memory, self._state)
        self._state = output.state
        return self._head.log_probs(output.hidden[slice(None) if rows is None else rows, 0])

    def select(self, rows: Tensor) -> None:
        sentences, beams = self._shape
        if len(rows) < sentences:
            self._memory = select_rows(self._memory, rows[:, 0] // beams)
        if rows.shape != (sentences, 1) or beams > 1:  # greedy search mostly leaves every row in its place
            self._state = self._network.select(self._state, rows.flatten())
        self._shape = (rows.shape[0], rows.shape[1])


class EnsembleStepper:
    """A `Stepper` whose probabilities are the mean of those of its `members`."""

    def __init__(self, members: Sequence[Stepper]) -> None:
        self._members = members

    def step(self, tokens: Tensor, rows: Tensor | None = None) -> Tensor:
        log_probs = torch.stack([member.step(tokens, rows) for member in self._members])
        return log_probs.logsumexp(0) - math.log(len(self._members))

    def select(self, rows: Tensor) -> None:
        for member in self._members:
            member.select(rows)
