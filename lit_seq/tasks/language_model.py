"""The language-modelling task."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_seq.batch import EOS, UNK, Batch
from lit_seq.data.bptt import BPTTDataModule
from lit_seq.data.lines import LinesDataModule
from lit_seq.decoding.sampling import Sampler
from lit_seq.errors import require, require_kind, require_not_negative
from lit_seq.layers.modes import inference
from lit_seq.layers.state import State, map_state
from lit_seq.models.embeddings import Embeddings
from lit_seq.models.heads import Head, Softmax
from lit_seq.models.interfaces import Backbone, Output
from lit_seq.models.recurrent import LSTM
from lit_seq.objectives.add_on import AddOn
from lit_seq.optim.optimizers import Muon, Optimizer
from lit_seq.optim.schedules import Linear, Schedule
from lit_seq.ranks import gather
from lit_seq.spec import default
from lit_seq.tasks.checkpoint import SECTION
from lit_seq.tasks.next_token import NextTokenTask, Score, make_score
from lit_seq.tasks.translating import length_batches
from lit_seq.text.segments import as_lines

_TOKENS_AT_ONCE = 4096


class LanguageModel(NextTokenTask):
    """Learns to predict text, from a `BPTTDataModule` or a `LinesDataModule`.

    Args:
        network: The causal network.
        embeddings: The input vectors.
        head: The output layer.
        add_ons: Methods that weigh or extend the loss.
        label_smoothing: The share of each target that training spreads over the vocabulary.
        optimizer: The optimizer and its peak learning rate.
        schedule: How the rate follows the run's budget.
        compile: Train through `torch.compile`.
    """

    network: Backbone
    monitor = "val_perplexity"
    reads = (BPTTDataModule, LinesDataModule)
    next_command = "generate {model} --prompt TEXT"

    def __init__(
        self,
        network: Backbone = default(LSTM),
        *,
        embeddings: Embeddings = default(Embeddings, scale=0.5),
        head: Head = default(Softmax),
        add_ons: Sequence[AddOn] = (),
        label_smoothing: float = 0.0,
        optimizer: Optimizer = default(Muon),
        schedule: Schedule = default(Linear),
        compile: bool = False,
    ) -> None:
        require_kind("network", network, Backbone)
        super().__init__(network, embeddings, head, add_ons, label_smoothing, optimizer, schedule, compile)
        # By lane, with the number of its rows. Not buffers, which DDP would overwrite with the first rank's.
        self._training_states: dict[int, tuple[int, State]] = {}
        self._evaluation_states: dict[int, tuple[int, State]] = {}
        self._stepped_states: dict[int, tuple[int, State]] = {}  # as of the last optimizer step, where a run resumes

    def forward(self, batch: Batch, state: State = None) -> Output:
        return self._read(batch.inputs, state)

    def _read(self, ids: Tensor, state: State) -> Output:
        x = self.embeddings.of_target(ids)
        return self.network(x, self.network.initial_state(x) if state is None else state)

    @property
    def _states(self) -> dict[int, tuple[int, State]]:
        return self._training_states if self.training else self._evaluation_states

    def state_before(self, batch: Batch) -> State:
        rows, state = self._states.get(batch.lane, (0, None))
        if not batch.continues or rows != len(batch.inputs):
            return None
        return map_state(lambda tensor: tensor.to(self.device), state)

    def keep_state(self, batch: Batch, state: State) -> None:
        if self.data.running:
            self._states[batch.lane] = (len(batch.inputs), map_state(Tensor.detach, state))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        super().on_before_optimizer_step(optimizer)
        self._stepped_states = dict(self._training_states)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[SECTION]["states"] = gather(map_state(Tensor.cpu, self._stepped_states))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        states = checkpoint[SECTION]["states"]
        self._stepped_states = states[self.global_rank] if len(states) == self.trainer.world_size else {}
        self._training_states = dict(self._stepped_states)

    def generate(
        self,
        prompt: str = "",
        max_tokens: int = 100,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """Return `prompt` and its continuation. A model of independent lines stops at the end of one.

        Args:
            prompt: The text to continue. It may hold line breaks.
            max_tokens: The most tokens to add.
            temperature: Below 1 the text is more predictable; 0 always takes the likeliest token.
            top_k: Draw among this many of the likeliest tokens.
            top_p: Draw among the fewest likeliest tokens that together have this probability.
            seed: Makes the text repeatable.
        """
        require(isinstance(prompt, str), f"The prompt must be a string, but is a {type(prompt).__name__}.")
        require_not_negative(max_tokens=max_tokens)
        sampler, tokenizer = Sampler(temperature, top_k, top_p, seed), self.bound.target
        *earlier, last = as_lines(prompt.split("\n"))
        begun, unfitting = tokenizer.encode_unfinished(last)
        unread = [token for line in (*tokenizer.encode(earlier), begun) for token in (EOS, *line)]
        banned, written, state = [] if tokenizer.has_unknown else [UNK], [begun.copy()], None
        with inference(self):
            for step in range(max_tokens):
                output = self._read(torch.tensor([unread], device=self.device), state)
                log_probs, state = self.head.log_probs(output.hidden[:, -1]), output.state
                log_probs[:, banned if step else banned + unfitting] = -torch.inf
                unread = sampler(log_probs).tolist()
                if unread != [EOS]:
                    written[-1] += unread
                elif self.bound.running:
                    written.append([])
                else:
                    break
        # The prompt stays as it was typed, although the tokenizer may not know all of it.
        known = tokenizer.decode(begun)
        added = "\n".join(map(tokenizer.decode, written))[len(known) :]
        return prompt + (added.removeprefix(" ") if prompt.endswith(" ") and not known.endswith(" ") else added)

    def score(self, lines: Iterable[str], stream: bool = False) -> list[Score]:
        """Return how likely each line is: on its own, or with `stream`, after all the lines before it."""
        if stream:
            return list(itertools.chain.from_iterable(self.score_stream([as_lines(lines)])))
        encoded = [[*ids, EOS] for ids in self.bound.target.encode(as_lines(lines))]
        scores: dict[int, Score] = {}
        for rows in length_batches([len(ids) for ids in encoded], _TOKENS_AT_ONCE):
            log_probs, _ = self._score_batch(Batch.of([encoded[row] for row in rows]), None)
            scores |= dict(zip(rows, _split_scores(log_probs, [encoded[row] for row in rows]), strict=True))
        return [scores[row] for row in range(len(encoded))]

    def score_stream(self, blocks: Iterable[list[str]]) -> Iterator[list[Score]]:
        """Score running text as it arrives, a list of lines at a time, carrying the state throughout."""
        state = None
        for lines in blocks:
            encoded = [[*ids, EOS] for ids in self.bound.target.encode(as_lines(lines))]
            if encoded:
                log_probs, state = self._score_batch(Batch.of([list(itertools.chain.from_iterable(encoded))]), state)
                yield _split_scores(log_probs, encoded)

    def _score_batch(self, batch: Batch, state: State) -> tuple[Tensor, State]:
        """Return the real targets' log-probabilities (N,) and the last state. Only a lone line is ever long."""
        batch, pieces = batch.to(self.device), []
        with inference(self):
            for start in range(0, batch.inputs.shape[1], _TOKENS_AT_ONCE):
                inputs, targets, mask = (
                    tensor[:, start : start + _TOKENS_AT_ONCE] for tensor in (batch.inputs, batch.targets, batch.mask)
                )
                output = self._read(inputs, state)
                pieces.append(self.token_log_probs(Batch(inputs, targets, mask, tokens=0), output.hidden)[0])
                state = output.state
        return torch.cat(pieces), state

    def predict_lines(self, lines: list[str]) -> list[Score]:
        return self.score(lines)


def _split_scores(log_probs: Tensor, lines: list[list[int]]) -> list[Score]:
    return [make_score(line.tolist()) for line in log_probs.split([len(ids) for ids in lines])]
