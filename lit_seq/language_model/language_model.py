"""The language-modelling task."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_seq.add_ons.tagging import Tagging
from lit_seq.batch import Batch
from lit_seq.csv_writer import beside
from lit_seq.data.datamodule import TextDataModule
from lit_seq.decoding.sampling import Sampler
from lit_seq.errors import require
from lit_seq.kernels.dispatch import steps_between_reads
from lit_seq.language_model import lm_metrics, surprisal
from lit_seq.language_model.adaptation import Adaptation
from lit_seq.language_model.composed_embeddings import reading_parts
from lit_seq.language_model.lm_datamodules import BPTTDataModule, LinesDataModule
from lit_seq.language_model.recurrent import LSTM
from lit_seq.language_model.surprisal import Blocks, Per
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head, Softmax
from lit_seq.layers.interfaces import Backbone, Output, State, inference, map_state
from lit_seq.optim.optimizers import Muon, Optimizer
from lit_seq.optim.schedules import Linear, Schedule
from lit_seq.part import Fraction, NonNegative, check_setting, default
from lit_seq.ranks import gather
from lit_seq.readers.table_columns import open_columns
from lit_seq.readers.tables import Record
from lit_seq.scoring.likelihood import perplexity_of
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.next_token import NextTokenTask, Score, make_score
from lit_seq.tokenization.tokenizers import EOS, as_lines
from lit_seq.training.progress import Sample
from lit_seq.training.trainer_settings import check_trainer

_SAMPLE_TOKENS = 40
_TOKENS_AT_ONCE = 2048
_States = dict[int, tuple[int, State]]  # for each stream, its batch size and its state


class LanguageModel(NextTokenTask):
    """A causal language model, trained by next-token prediction on a `BPTTDataModule` or a `LinesDataModule`.

    Args:
        network: The causal network, such as an `LSTM` or a `CausalTransformer`.
        label_smoothing: The probability mass that training moves from each target token to the whole vocabulary.
        adaptations: Test-time adaptation methods, such as `NeuralCache`. `validate` and `test` log each separately.
        sample_prompt: The prompt of the sample that is generated after each validation.
    """

    network: Backbone
    monitor = "val_perplexity"
    scores = (*NextTokenTask.scores, *lm_metrics.PER_CHARACTER_AND_WORD)
    reads = (BPTTDataModule, LinesDataModule)
    may_change_on_resume = ("adaptations", "sample_prompt")
    next_command = "generate {model} --prompt TEXT"

    def __init__(
        self,
        network: Backbone = default(LSTM),
        *,
        embeddings: Embeddings = default(Embeddings, scale=0.5),
        head: Head = default(Softmax, samples=1000),
        add_ons: Sequence[AddOn] = (),
        label_smoothing: Fraction = 0.0,
        optimizer: Optimizer = default(Muon),
        schedule: Schedule = default(Linear),
        adaptations: Sequence[Adaptation] = (),
        compile: bool = False,
        sample_prompt: str = "",
    ) -> None:
        super().__init__(network, embeddings, head, add_ons, label_smoothing, optimizer, schedule, compile)
        self.adaptations = adaptations
        self.sample_prompt = sample_prompt
        # Hidden states are not buffers, since DDP would overwrite those with rank 0's.
        self._training_states: _States = {}
        self._evaluation_states: _States = {}
        self._stepped_states: _States = {}  # as of the last optimizer step, where a run resumes

    def start_run(self) -> None:
        super().start_run()
        if lm_metrics.reads_words(self.vocabulary.target):
            scores = [name for name in self.scores if name not in lm_metrics.PER_CHARACTER_AND_WORD]
            check_trainer(self.trainer, scores)

    def forward(self, batch: Batch, state: State = None) -> Output:
        return self.read(batch.inputs, state)

    def read(self, ids: Tensor, state: State) -> Output:
        """Embed `ids` (B, T) and run the network from `state`, which is None at the start of a text."""
        if ids.shape[1] > _TOKENS_AT_ONCE and not self.training:  # attention's memory is quadratic in the length
            hidden: list[Tensor] = []
            for part in ids.split(_TOKENS_AT_ONCE, 1):
                output = self.read(part, state)
                hidden.append(output.hidden)
                state = output.state
            return Output(torch.cat(hidden, 1), state)
        x = self.embeddings.of_target(ids)
        return self.network(x, self.network.initial_state(x) if state is None else state)

    # The hidden state that truncated BPTT carries from batch to batch

    def start_step(self, batch: Batch, state: State = None) -> Step:
        state = self._state_before(batch, self._training_states)
        for add_on in self.add_ons:
            state = add_on.enter(state)
        step = super().start_step(batch, state)
        self._keep_state(batch, step.output.state, self._training_states)
        return step

    def evaluation_pass(self, batch: Batch) -> Output:
        output = self(batch, self._state_before(batch, self._evaluation_states))
        self._keep_state(batch, output.state, self._evaluation_states)
        return output

    def _state_before(self, batch: Batch, states: _States) -> State:
        rows, state = states.get(batch.stream, (0, None))
        if not batch.continues or rows != len(batch.inputs):
            return None
        return map_state(lambda tensor: tensor.to(self.device), state)

    def _keep_state(self, batch: Batch, state: State, states: _States) -> None:
        if self.data.contiguous:
            states[batch.stream] = (len(batch.inputs), map_state(Tensor.detach, state))

    def record_step(self) -> None:
        super().record_step()
        self._stepped_states = dict(self._training_states)

    def run_state(self) -> dict[str, Any]:
        return {"states": gather(map_state(Tensor.cpu, self._stepped_states))}

    def load_run_state(self, state: dict[str, Any]) -> None:
        states = state.get("states", ())
        self._stepped_states = states[self.global_rank] if len(states) == self.trainer.world_size else {}
        self._training_states = dict(self._stepped_states)

    # Generating and scoring text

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
        """Return `prompt` and a sampled continuation. A model trained on independent lines stops at a line's end.

        Args:
            prompt: The text to continue. It may hold line breaks.
            max_tokens: The maximum number of tokens to generate.
            temperature: The softmax temperature. Below 1 the text is more predictable; 0 is greedy decoding.
            top_k: Top-k sampling: sample only among this many most likely tokens.
            top_p: Nucleus sampling: sample from the smallest set of tokens with this total probability.
            seed: The random seed for sampling.
        """
        require(isinstance(prompt, str), f"The prompt must be a string, but is a {type(prompt).__name__}.")
        check_setting("max_tokens", max_tokens, NonNegative[int])
        sampler = Sampler(temperature, top_k, top_p, seed)
        tokenizer = self.vocabulary.target
        lines = as_lines(prompt.split("\n") if surprisal.line_break(self.vocabulary) == EOS else [prompt])
        last_line, banned_first = tokenizer.encode_unfinished(lines[-1])
        encoded = [*tokenizer.encode(lines[:-1]), last_line]
        with inference(self), reading_parts(self.embeddings, lines, encoded) as inputs:
            drawn = self._draw([token for line in inputs for token in (EOS, *line)], max_tokens, sampler, banned_first)
        written = [last_line.copy()]
        for token in drawn:
            if token != EOS:
                written[-1].append(token)
            elif self.vocabulary.running:
                written.append([])
            else:
                break
        # The prompt stays as it was typed, although the tokenizer may not know all of it.
        known = tokenizer.decode(last_line)
        added = "\n".join(map(tokenizer.decode, written))[len(known) :]
        return prompt + (added.removeprefix(" ") if prompt.endswith(" ") and not known.endswith(" ") else added)

    def _draw(self, prompt: list[int], max_tokens: int, sampler: Sampler, banned_first: list[int]) -> list[int]:
        """Sample the ids that follow `prompt`. On a GPU, a few extra ids may follow the EOS that stops sampling."""
        banned = self.vocabulary.target.banned_ids()
        banned_at_first = torch.tensor(banned + banned_first, dtype=torch.long, device=self.device)
        banned_later = banned_at_first[: len(banned)]
        inputs = torch.tensor([prompt], device=self.device)
        drawn = [inputs[0, :0]]
        state = None
        interval = steps_between_reads(self.device)
        for step in range(1, max_tokens + 1):
            output = self.read(inputs, state)
            state = output.state
            log_probs = self.head.log_probs(output.hidden[:, -1])
            drawn.append(sampler(log_probs.index_fill(1, banned_at_first if step == 1 else banned_later, -torch.inf)))
            inputs = drawn[-1][None]
            if not self.vocabulary.running and step % interval == 0 and EOS in torch.cat(drawn[-interval:]):
                break
        return torch.cat(drawn).tolist()

    def score(
        self,
        lines: Iterable[str],
        stream: bool = False,
        *,
        anomaly: bool = False,
        confidence: bool = False,
        seed: int | None = None,
    ) -> list[Score]:
        """Return the log-probability of each line.

        Args:
            lines: The lines to score.
            stream: Score each line in the context of all the lines before it, instead of from a fresh state.
            anomaly: Add two out-of-distribution scores, `nll` and `uniformity`. Both are higher for unusual text.
            confidence: Add a Monte Carlo dropout confidence for each line, without context, and for its words.
            seed: The random seed for the dropout of `confidence`.
        """
        return next(self.score_blocks([lines], stream, anomaly=anomaly, confidence=confidence, seed=seed))

    def score_blocks(
        self, blocks: Blocks, stream: bool, *, anomaly: bool = False, confidence: bool = False, seed: int | None = None
    ) -> Iterator[list[Score]]:
        """Yield the results of `score` for each block of lines, as the blocks arrive."""
        for lines in surprisal.score_lines(self, blocks, stream, entropies=anomaly):
            scores = [make_score(self.vocabulary.target, line.ids, line.log_probs.tolist()) for line in lines]
            for score, line in zip(scores, lines, strict=True):
                if anomaly:
                    score["anomaly"] = line.anomaly()
                if confidence:
                    self.add_confidence(score, line.ids[:-1], None, seed)
            yield scores

    def surprisal(
        self,
        lines: Any,
        stream: bool = False,
        *,
        column: str | int | None = None,
        per: Per = "word",
        trailing_space: bool = False,
    ) -> Any:
        """Return each word's surprisal and entropy in bits, as dicts, or as a data frame if `lines` is one.

        Args:
            lines: The lines to score; or with `column`, a data frame, a list of dicts or a table's path.
            stream: Score each line in the context of all the lines before it.
            column: The table's column to score. All of its columns are copied to the result.
            per: Whether the result has a row per `word` or per `sentence` (line).
            trailing_space: Count a space's probability towards the word before it, so word probabilities sum to 1.
        """
        if column is None:
            return next(self.surprisal_blocks([lines], stream, per, trailing_space))
        table = open_columns(lines, [column])
        (rows,) = surprisal.table_rows(self, table, [list(table.rows)], stream, per, trailing_space)
        header = beside(dict.fromkeys(table.header), dict.fromkeys(surprisal.columns_of(per)))
        return type(lines)(rows, columns=list(header)) if hasattr(lines, "columns") else rows

    def surprisal_blocks(
        self, blocks: Blocks, stream: bool, per: Per = "word", trailing_space: bool = False
    ) -> Iterator[list[Record]]:
        """Yield the rows of `surprisal` for each block of lines, as the blocks arrive."""
        return surprisal.line_rows(self, blocks, stream, per, trailing_space)

    def minimal_pairs(
        self,
        table: Any,
        good: str | int = "sentence_good",
        bad: str | int = "sentence_bad",
        group: str | int | None = None,
    ) -> list[Record]:
        """Return the accuracy on minimal pairs, per `group` and overall: how often `good` is likelier than `bad`.

        `table` is a data frame, a list of dicts or a path. `good`, `bad` and `group` name its columns.
        """
        return surprisal.minimal_pair_accuracy(
            self, open_columns(table, [good, bad] if group is None else [good, bad, group])
        )

    def tag(self, lines: Iterable[str]) -> list[list[str]]:
        """Return the tag of each space-separated word. The model must have been trained with `Tagging`."""
        taggers = [add_on for add_on in self.add_ons if isinstance(add_on, Tagging)]
        require(taggers, "This model has no tagger. Train it with the add-on Tagging.")
        return taggers[0].tag(self, [line.split() for line in as_lines(lines)])

    def predict_lines(self, lines: list[str]) -> list[Score]:
        return self.score(lines)

    def samples(self) -> list[Sample]:
        text = self.generate(self.sample_prompt, _SAMPLE_TOKENS, temperature=0.8, seed=0)
        if not isinstance(self.data, TextDataModule):
            return [Sample(text=text)]
        seen_words = lm_metrics.count_seen_words(text.removeprefix(self.sample_prompt), self.data)
        return [Sample(text=text, seen_words=seen_words)]

    def finish_evaluation(self) -> dict[str, float]:
        scores = super().finish_evaluation()
        if not isinstance(self.data, TextDataModule):  # the other scores need the text
            return scores
        split = self.data.split("test" if self.trainer.testing else "valid")
        if not lm_metrics.reads_words(self.vocabulary.target):
            scores |= lm_metrics.per_character_and_word(scores["loss"], split, self.vocabulary.target)
        if self.trainer.testing and self.data.has("outliers"):
            scores |= lm_metrics.outlier_detection(self, split, self.data.split("outliers"))
        if self.trainer.testing and self.data.has("lexicon"):
            lexicon = [line for line, *_ in self.data.examples("lexicon")]
            scores |= lm_metrics.lexicon_scores(self, lexicon, [line for line, *_ in split.examples])
        if self.trainer.state.fn != "fit":
            for adaptation in self.adaptations:
                log_probs = adaptation.log_probs(self, torch.tensor(split.stores[0].ids.tolist(), device=self.device))
                scores[f"perplexity/{adaptation.name}"] = perplexity_of(-log_probs.mean().item())
        return scores
