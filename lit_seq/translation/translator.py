"""The translation task."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple, cast

import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.data.datamodule import ModelNeeds, TextDataModule
from lit_seq.data.dataset import Augmenter
from lit_seq.data.parallel import ParallelDataModule
from lit_seq.data.samplers import length_batches
from lit_seq.decoding.options import MAX_WIDTH
from lit_seq.errors import UserError, require, say, warn
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head, Softmax
from lit_seq.layers.interfaces import EncoderDecoder, Output, State, inference
from lit_seq.layers.transformer_layers import CrossAttention
from lit_seq.optim.optimizers import Muon, Optimizer
from lit_seq.optim.schedules import Linear, Schedule
from lit_seq.part import Fraction, Range, default
from lit_seq.readers.corpus import SEPARATOR
from lit_seq.scoring.corpus_metrics import STRING_SCORES
from lit_seq.tasks.add_on import AddOn
from lit_seq.tasks.next_token import NextTokenTask, Score, make_score, warn_of_unknown
from lit_seq.tokenization.source_features import Tagged, source_lines
from lit_seq.tokenization.tokenizers import EOS, Direction, as_lines, one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.training.fine_tuning import is_trained
from lit_seq.training.loop import attached_trainer
from lit_seq.training.progress import Sample
from lit_seq.translation.back_translation import with_generated_sources
from lit_seq.translation.engines import AutoEngine
from lit_seq.translation.evaluation import SCORES, Evaluation, is_bleu_usable, per_set_scores
from lit_seq.translation.language_pairs import for_direction
from lit_seq.translation.lexical_init import lexical_init, lexical_init_obstacle
from lit_seq.translation.pipeline import Pipeline, TextOptions, TextTranslator, Translation, texts_of
from lit_seq.translation.text.corpus_stats import CaseSetting, SentenceSetting, with_settings
from lit_seq.translation.text.word_alignment import Link
from lit_seq.translation.training_pairs import augmenter_for, say_text_handling, warn_if_swapped, with_corpus_stats
from lit_seq.translation.transformer import Transformer

MAX_SCORED_TOKENS = 16384  # on one side of a pair, since attention's time grows with the square
_SCORED_AT_ONCE = 16384
_SAMPLES = 6
Beam = Annotated[int, Range(ge=1, le=MAX_WIDTH)]
MAX_ATTENTION_TOKENS = 2048  # on one side, since the weights grow with the square


class Attention(NamedTuple):
    """A pair's tokens, special ones included, and the cross-attention weights (layers, H, T, S) of each prediction."""

    source: list[str]
    target: list[str]
    weights: Tensor


class Translator(NextTokenTask):
    """Learns to translate from a `ParallelDataModule`.

    Args:
        network: The encoder-decoder.
        label_smoothing: The probability mass that label smoothing spreads over the vocabulary.
        valid_beam: The beam size for validation BLEU.
        test_beam: The beam size for test BLEU and for `predict`.
        head_start: Lexical initialisation: initialise a new pre-norm `Transformer` from co-occurrence counts of the
            training pairs, unless you have chosen its `init`, its weights or `vectors`.
        sentences: Whether `translate` by default splits a line into sentences, or keeps it whole. With `auto`, the
            training pairs decide, and fine-tuning inherits the setting.
        case: Whether `translate` by default truecases a source and restores its case in the translation, or keeps it.
    """

    may_change_on_resume = ("test_beam", "head_start", "sentences", "case")
    only_for_new_weights = ("head_start",)
    network: EncoderDecoder
    data: ParallelDataModule
    monitor = "val_bleu"
    scores = (*NextTokenTask.scores, *SCORES)
    reads = (ParallelDataModule,)
    validation_cost = 3.0  # it also decodes
    back_translates = True
    next_command = "translate {model} -i FILE"

    def __init__(
        self,
        network: EncoderDecoder = default(Transformer),
        *,
        embeddings: Embeddings = default(Embeddings),
        head: Head = default(Softmax, samples=600),
        add_ons: Sequence[AddOn] = (),
        label_smoothing: Fraction = 0.1,
        optimizer: Optimizer = default(Muon),
        schedule: Schedule = default(Linear),
        valid_beam: Beam = 1,
        test_beam: Beam = 5,
        compile: bool = False,
        head_start: bool = True,
        sentences: SentenceSetting = "auto",
        case: CaseSetting = "auto",
    ) -> None:
        super().__init__(network, embeddings, head, add_ons, label_smoothing, optimizer, schedule, compile)
        self.valid_beam = valid_beam
        self.test_beam = test_beam
        self.head_start = head_start
        self.sentences = sentences
        self.case = case
        self._evaluation: Evaluation | None = None

    def forward(self, batch: Batch, state: State = None) -> Output:
        assert batch.source is not None and batch.source_mask is not None
        memory = self.network.encode(*self.embeddings.for_encoder(batch.source, batch.source_mask))
        return self.network.decode(self.embeddings.of_target(batch.inputs), memory, state, batch.mask)

    def summed_loss(self, batch: Batch) -> tuple[Tensor, int]:
        if attached_trainer(self) and self.data.has("monolingual"):
            batch = with_generated_sources(self, self.data, batch)
        return super().summed_loss(batch)

    def needs_of(self, data: TextDataModule) -> ModelNeeds:
        return dataclasses.replace(super().needs_of(data), augmenter=functools.partial(self._augmenter, data))

    def _augmenter(self, data: Any, language: str | None) -> Augmenter | None:
        return augmenter_for(self.vocabulary, data, language)

    @property
    def _has_text(self) -> bool:
        """Whether the batches come from a `ParallelDataModule`. Without their text, only losses can be scored."""
        return isinstance(self.data, ParallelDataModule)

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        super().set_vocabulary(with_settings(vocabulary, self.sentences, self.case))

    def start_weights(self) -> None:
        super().start_weights()
        if not self.head_start:
            return
        if not isinstance(self.network, Transformer):
            self.head_start = False  # so that the run's config records it
            return
        is_fitting = (trainer := attached_trainer(self)) and trainer.state.status == "running"
        obstacle = lexical_init_obstacle(self.network, self.embeddings) if is_fitting else "the vocabulary was assigned"
        if obstacle:
            say(f"Weights     start without the head start, since {obstacle}")
            self.head_start = False
            return
        source = self.vocabulary.source
        tags = len(source) - source.generated if isinstance(source, Tagged) else 0
        lexical_init(self.network, self.embeddings, self.data.train_stores, self.data.selection.indices, tags)

    def start_run(self) -> None:
        super().start_run()
        if not self._has_text:
            return
        if self.network.max_length:
            self.data.refuse_long_training(self.network.max_length)
        if self.trainer.global_step == 0:
            self.set_vocabulary(with_corpus_stats(self.vocabulary, self.data, is_trained(self)))

    def start_training(self) -> None:
        super().start_training()
        if not self._has_text:
            return
        say_text_handling(self.vocabulary, self.data)
        if self.fine_tuning_lr and self.trainer.global_step == 0:
            warn_if_swapped(self.data, self.score)

    def record_step(self) -> None:
        super().record_step()
        if self.vocabulary.calibration:  # the weights are about to change
            self.set_vocabulary(dataclasses.replace(self.vocabulary, calibration=None))

    def translate(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[str]:
        """Return one translation for each line, in order. The arguments are those of `search`.

        With `confidence=True`, each string also has `confidence` and `words`, and a notebook shades doubtful words.
        """
        return texts_of(self.search(lines, beam, **options))

    def search(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[Translation]:
        """Return each line's translation with its scores, as `translate --format jsonl` writes them.

        Args:
            lines: The sources. A blank one gives a blank translation; one longer than any in training is split.
                For a model of several columns: a data frame, or dicts, tuples or strings with tabs.
            beam: The beam size; 1 is greedy search.
            **options: Any others of `lit_seq.Search`, such as `nbest`, `engine` or `confidence`, and these:

                - `to`: The target language, for a model that has several.
                - `source_language`: The source language, for a pretrained model that needs it.
                - `source_prefix`: Text to put before each source, as T5 needs. By default, that of training.
                - `sentences`: `split` a line into sentences, `keep` it whole, or by default follow the model's setting.
                - `case`: `truecase` a source and restore its case in the translation, or `keep` it as written.
                - `protect`: Preserve placeholders, tags, addresses, emoji, numbers and quotes. On by default.
                - `protect_pattern`: A regular expression, or several, for further text to copy untranslated.
                - `glossary`: Source terms and the translations to use, as a dict or the path of a table.
                - `memory`: A translation memory, whose matches replace the model's: a path, several, or a `Memory`.
                - `expected_chrf`: Add each line's expected chrF, as `confidence` does at a greater cost.
                - `alignment`: Add the word alignment of source and translation.
        """
        vocabulary = with_settings(self.vocabulary, self.sentences, self.case)  # in case they were reassigned
        translations = TextTranslator(AutoEngine([self]), vocabulary).search(lines, beam, **options)
        if self._evaluation:
            self._evaluation.searched = translations
        return translations

    def align(
        self, sources: Iterable[str], targets: Iterable[str], to: str | None = None, **direction: str
    ) -> list[list[Link]]:
        """Return each pair's word alignment, as pairs of a source and a target word index, counted from 0.

        Here and in `score`, `direction` may hold the `source_language` and the `source_prefix` of `search`.
        """
        return TextTranslator(AutoEngine([self]), self.vocabulary).align(sources, targets, to, **direction)

    def attention(self, source: str, target: str, to: str | None = None) -> Attention:
        """Return the `source` and `target` tokens of a pair, and the cross-attention `weights` (layers, H, T, S)."""
        return attention_to_source(self, source, target, to)

    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        confidence: bool = False,
        seed: int | None = None,
        to: str | None = None,
        **direction: str,
    ) -> list[Score]:
        """Score each target given its source, by forced decoding. `confidence` adds Monte Carlo dropout estimates."""
        sources = source_lines(sources, self.vocabulary.source, "sources")
        targets = as_lines(targets, "targets")
        require(len(sources) == len(targets), f"There are {len(sources)} sources but {len(targets)} targets.")
        vocabulary = for_direction(self.vocabulary, Direction(to, **direction))
        source_ids = [vocabulary.with_template(ids) for ids in vocabulary.source.encode(_stripped(sources))]
        target_ids = [[*ids, EOS] for ids in vocabulary.target.encode(_stripped(targets))]
        lengths = [max(map(len, pair)) for pair in zip(source_ids, target_ids, strict=True)]
        if (longest := max(lengths, default=0)) > MAX_SCORED_TOKENS:
            raise UserError(
                f"The pair whose source starts {sources[lengths.index(longest)][:40]!r} has {longest:,} tokens on "
                f"one side, and the limit for scoring is {MAX_SCORED_TOKENS:,}. Split it into sentences."
            )
        warn_of_unknown(vocabulary.target, _stripped(targets), target_ids)
        by_row: dict[int, Score] = {}
        for rows in length_batches(lengths, _SCORED_AT_ONCE):
            batch_scores = self._score_batch([source_ids[row] for row in rows], [target_ids[row] for row in rows])
            by_row.update(zip(rows, batch_scores, strict=True))
        scores = [by_row[row] for row in range(len(lengths))]
        if confidence:
            for row, score in by_row.items():
                self.add_confidence(score, target_ids[row][:-1], source_ids[row], seed)
            pipeline = Pipeline(AutoEngine([self]), self.vocabulary, TextOptions(to=to, **cast(Any, direction)))
            pipeline.add_agreement(sources, [[pair] for pair in zip(targets, scores, strict=True)], seed)
        return scores

    def _score_batch(self, sources: list[list[int]], targets: list[list[int]]) -> list[Score]:
        with inference(self):
            batch = Batch.of(targets, sources).to(self.device)
            output = self(batch)
            log_probs = self.token_log_probs(batch, output.hidden)[0].split(list(map(len, targets)))
        scores = []
        for row, target in enumerate(targets):
            score = make_score(self.vocabulary.target, target, log_probs[row].tolist())
            lengths = {"source": len(sources[row]), "target": len(target)}
            for side, depths in output.depths.items():
                score.setdefault("depths", {})[side] = depths[row, : lengths[side]].int().tolist()
            scores.append(score)
        return scores

    def predict_lines(self, lines: list[str]) -> list[str]:
        return self._translate_as_command(lines, self.test_beam, self.data.predicted_direction)

    def _translate_as_command(self, lines: list[str], beam: int, direction: Direction) -> list[str]:
        """Translate in full precision whatever the Trainer's, so that scores are those of `translate`'s output."""
        with torch.autocast(self.device.type, enabled=False):
            return self.translate(lines, beam, **direction.given())

    def samples(self) -> list[Sample]:
        if not self._has_text:
            return []
        direction = self.data.directions("valid")[0]
        in_first_set = (self.data.subcorpus_numbers("valid") == 0).sum()
        examples = self.data.examples("valid")[: max(1, in_first_set)]
        chosen = examples[:: math.ceil(len(examples) / _SAMPLES)]
        with warnings.catch_warnings(action="ignore"), torch.autocast(self.device.type, enabled=False):
            sources = [source for source, *_ in chosen]
            aligns = not self.vocabulary.source.columns
            translations = self.search(sources, self.valid_beam, confidence=True, alignment=aligns, **direction.given())
        return [
            Sample(
                source=source.replace(SEPARATOR, " | "),
                text=translation["text"],
                reference=reference,
                confidence=translation["confidence"],
                words=translation["words"],
                alignment=translation.get("alignment", []),
            )
            for (source, reference, *_), translation in zip(chosen, translations, strict=True)
        ]

    def check_stage(self, stage: str) -> None:
        split = {"fit": "valid", "validate": "valid", "test": "test"}.get(stage)
        if split and self.data.has(split):
            self.data.refuse_long_pairs(split, self.network.max_length or MAX_SCORED_TOKENS)

    def scores_on(self, data: TextDataModule) -> tuple[str, ...]:
        if not isinstance(data, ParallelDataModule):
            return tuple(name for name in self.scores if name not in SCORES)
        return (*self.scores, *per_set_scores(data)) if data.has("train") else self.scores

    def monitor_on(self, data: TextDataModule, asked: str | None) -> str:
        if not isinstance(data, ParallelDataModule):
            return asked or "val_loss"
        if (monitor := super().monitor_on(data, asked)) != "val_bleu" or is_bleu_usable(data):
            return monitor
        cure = "Try --monitor val_exact or val_cer." if asked else "val_cer, the character error rate, picks best.ckpt."
        warn(f"BLEU counts runs of four words, and hardly any validation reference has so many. {cure}")
        return asked or "val_cer"

    def shown_scores(self, monitor: str | None) -> tuple[str, ...]:
        """Return the metrics to display: exact match and CER for short strings, or else accuracy, BLEU and chrF."""
        if not self._has_text:
            return self.scores_on(self.data)
        is_of_strings = str(monitor).endswith(STRING_SCORES) or not is_bleu_usable(self.data)
        hidden = ("accuracy", "bleu", "chrf") if is_of_strings else STRING_SCORES
        names = self.scores_on(self.data)
        return tuple(name for name in names if not name.endswith(hidden) or f"val_{name}" == monitor)

    def start_evaluation(self) -> None:
        super().start_evaluation()
        split = "test" if self.trainer.testing else "valid"
        beam = self.test_beam if self.trainer.testing else self.valid_beam

        def translate(lines: list[str], direction: Direction) -> list[str]:
            with warnings.catch_warnings(action="ignore"):  # about long lines, which the user cannot shorten here
                return self._translate_as_command(lines, beam, direction)

        self._evaluation = Evaluation(self.data, split, translate) if self._has_text else None

    def evaluate(self, batch: Batch) -> None:
        super().evaluate(batch)
        if self._evaluation:
            self._evaluation.add(batch.examples)

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        super().validation_step(batch, batch_index)
        if self._evaluation and batch_index + 1 == sum(self.trainer.num_val_batches):
            self._evaluation.translate_waiting()  # now, before a callback swaps the averaged weights out

    def finish_evaluation(self) -> dict[str, float]:
        if self._evaluation is None:
            return super().finish_evaluation()
        scores, signatures = self._evaluation.finish()
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            calibration = self._evaluation.calibration(self.vocabulary, self.valid_beam)
            self.set_vocabulary(dataclasses.replace(self.vocabulary, calibration=calibration))
        self._evaluation = None  # it references the data module, which must not be copied with the model
        if not self.trainer.sanity_checking:
            if signatures["bleu"] != self.signatures.get("bleu"):
                say(f"BLEU        {signatures['bleu']}")
            self.signatures = signatures
        return super().finish_evaluation() | scores


def _stripped(lines: list[str]) -> list[str]:
    return [one_line(line).strip() for line in lines]


def attention_to_source(model: Any, source: str, target: str, to: str | None) -> Attention:
    """See `Translator.attention`. Fused attention kernels return no weights, so forward hooks recompute them."""
    modules = [module for module in model.network.modules() if isinstance(module, CrossAttention)]
    require(modules, f"The network {type(model.network).__name__} has no attention that lit_seq can read. Try `align`.")
    require(not model.vocabulary.source.factor_ids, "The attention of a model with factors cannot be read.")
    texts = *source_lines([source], model.vocabulary.source, "source"), *as_lines([target], "target")
    source, target = (one_line(text).strip() for text in texts)
    sources = for_direction(model.vocabulary, Direction(to)).with_template(model.vocabulary.source.encode([source])[0])
    targets = [*model.vocabulary.target.encode([target])[0], EOS]
    require(
        max(len(sources), len(targets)) <= MAX_ATTENTION_TOKENS,
        f"A side has over {MAX_ATTENTION_TOKENS:,} tokens. Split the pair.",
    )
    layers = []

    def record(module: CrossAttention, arguments: tuple[Any, ...]) -> None:
        x, packing, (key, _), _ = arguments
        query = packing.split_heads(module.query(x), 1, module.heads)[0]
        layers.append((query @ key.mT / query.shape[-1] ** 0.5).softmax(-1))

    with inference(model), contextlib.ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(record))
        model(Batch.of([targets], [sources]).to(model.device))
    return Attention(
        [model.vocabulary.source.tokens[index] for index in sources],
        [model.vocabulary.target.tokens[index] for index in targets],
        torch.cat(layers).cpu(),
    )
