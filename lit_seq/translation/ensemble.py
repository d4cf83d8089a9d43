"""Searching for translations with one model, or with several at once."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from lit_seq.batch import Batch, pad
from lit_seq.data.plan import length_batches
from lit_seq.decoding.beam import beam_search
from lit_seq.decoding.constraints import Constraint, ForcedPrefix, MinLength, NoRepeat, OneVisibleLine
from lit_seq.decoding.hypothesis import Hypothesis
from lit_seq.decoding.mbr import pairwise_chrf, rank_by_risk
from lit_seq.decoding.options import Search
from lit_seq.decoding.sampling import Sampler, sample_lines
from lit_seq.decoding.stepper import Stepper
from lit_seq.decoding.workers import side_by_side
from lit_seq.errors import require
from lit_seq.kernels.matmul import by_columns
from lit_seq.kernels.paths import takes_cpu_path
from lit_seq.networks.interfaces import EncoderDecoder
from lit_seq.networks.modes import inference
from lit_seq.scoring.dropout_passes import sample_log_probs
from lit_seq.seeds import seed_from
from lit_seq.special_ids import EOS
from lit_seq.tokenization.columns import source_lines
from lit_seq.tokenization.segments import as_lines
from lit_seq.translation.steppers import EnsembleStepper, TranslationStepper
from lit_seq.translation.text.alignment import Link
from lit_seq.translation.text.editor import TextOptions
from lit_seq.translation.text.rows import editor_for
from lit_seq.translation.transformer import Transformer
from lit_seq.translation.transformer_stepper import TransformerStepper
from lit_seq.translation.translating import SEARCH_TOKENS, Request, Translation, texts_of, translate_lines

if TYPE_CHECKING:
    from lit_seq.translation.translator import Translator

_DRAWS = 10
_FORCED_TOKENS = 4096
_CACHED_VALUES = 2_300_000  # tokens, times the width, times the layers
_LOGITS = 2**29  # tokens, times the vocabulary
_FEWEST_SEARCH_TOKENS = 4400
_one_visible_line = functools.lru_cache(maxsize=4)(OneVisibleLine.of)


class Ensemble:
    """Translates with the mean of the probabilities of several translators.

    Args:
        models: Trained translators on one device. Their networks may differ, and their tokenizers may not.
    """

    def __init__(self, models: Sequence["Translator"]) -> None:
        require(models, "An ensemble needs at least one model.")
        for number, model in enumerate(models, 1):
            require(
                isinstance(getattr(model, "network", None), EncoderDecoder),
                f"Model {number} of the ensemble is a {type(model).__name__}, and not a Translator.",
            )
            require(
                model.bound.fingerprint == models[0].bound.fingerprint,
                f"Models 1 and {number} of the ensemble have different tokenizers. "
                "Train them on the same text, or with the same --data.tokenizer.file.",
            )
        self._models, self._device = models, models[0].device
        self._vocabulary = first = models[0].bound
        if len(models) > 1:
            habits = first.habits if all(model.bound.habits == first.habits for model in models) else None
            longest = min(model.bound.longest for model in models)
            self._vocabulary = dataclasses.replace(first, longest=longest, habits=habits)

    def translate(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[str]:
        """See `Translator.translate`."""
        return texts_of(self.search(lines, beam, **options))

    def search(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[Translation]:
        """See `Translator.search`."""
        text = TextOptions.take(options)
        search = Search(beam, **{**(self._vocabulary.search_defaults or {}), **options})
        editor = editor_for(self._vocabulary, self._force, text)
        lines = source_lines(lines, self._vocabulary.source)

        def measure(target: list[int], source: list[int]) -> Tensor:
            return torch.cat([sample_log_probs(model, target, source, search.seed) for model in self._models])

        with contextlib.ExitStack() as stack:
            for model in self._models:
                stack.enter_context(inference(model))
            find = functools.partial(self.find, search)
            found = translate_lines(lines, editor, search, find, measure, self._search_tokens())
        if search.confidence:
            self.add_agreement(
                lines,
                [[(each["text"], each) for each in (best, *best.get("nbest", ()))] for best in found],
                search.seed,
                **vars(text) | {"alignment": False},
            )
        return found

    def align(
        self, sources: Iterable[str], targets: Iterable[str], to: str | None = None, **direction: Any
    ) -> list[list[Link]]:
        """See `Translator.align`."""
        editor = editor_for(self._vocabulary, self._force, TextOptions(to=to, **direction))
        return editor.align(as_lines(sources, "sources"), as_lines(targets, "targets"))

    def add_agreement(
        self, lines: list[str], results: Sequence[Sequence[tuple[str, Any]]], seed: int | None, **options: Any
    ) -> None:
        """Move the `confidence` of each line's translations halfway to their mean chrF against ones drawn at random."""
        for drawn, of_line in zip(
            self.search(lines, sample=True, nbest=_DRAWS, seed=seed or 0, **options), results, strict=True
        ):
            rivals = [each["text"] for each in drawn["nbest"]]
            for text, result in of_line if drawn["text"] else ():
                spelled = self._vocabulary.target.normalize(self._vocabulary.target.join_subwords(text))
                result["confidence"] = (
                    result["confidence"] + float(pairwise_chrf([spelled, *rivals])[0, 1:].mean()) / 100
                ) / 2

    def _force(self, pairs: list[tuple[list[int], list[int]]]) -> list[Sequence[float]]:
        found: dict[int, Tensor] = {}
        for rows in length_batches([max(len(source), len(target) + 1) for source, target in pairs], _FORCED_TOKENS):
            sources, targets = [pairs[row][0] for row in rows], [[*pairs[row][1], EOS] for row in rows]
            batch, log_probs = Batch.of(targets, sources).to(self._device), []
            for model in self._models:
                with inference(model):
                    log_probs.append(model.token_log_probs(batch, model(batch).hidden)[0])
            lines = torch.stack(log_probs).mean(0).cpu().split(list(map(len, targets)))
            found.update(zip(rows, lines, strict=True))
        return [found[row][:-1].tolist() for row in range(len(pairs))]

    def find(self, options: Search, batches: list[list[Request]]) -> list[list[Hypothesis]]:
        """Return the hypotheses for each request, as token ids."""
        if limits := [model.network.most_tokens - 1 for model in self._models if model.network.most_tokens]:
            batches = [[request.cut_to(min(limits)) for request in batch] for batch in batches]
        if options.sample:
            return [
                lines for batch in batches for lines in self._draw(options, batch, options.nbest or 1, options.seed)
            ]
        requests = [request for batch in batches for request in batch]
        numbers = torch.arange(len(requests), device=self._device).split(list(map(len, batches)))

        def search(numbered: Iterable[tuple[list[Request], Tensor]]) -> list[list[Hypothesis]]:
            return beam_search(
                ((self._stepper(batch, options.beam), numbers) for batch, numbers in numbered),
                torch.tensor([request.most for request in requests], device=self._device),
                options.beam,
                options.beam if options.mbr else options.nbest or 1,
                options.penalty,
                self._rules(options, requests),
                refill=options.batch_size is None,
            )

        numbered = list(zip(batches, numbers, strict=True))
        if options.batch_size is None and self._is_ours_on_cpu():
            with by_columns(each for model in self._models for each in _decoding_weights(model) if len(batches) > 1):
                shares = side_by_side(search, numbered)
        else:
            shares = [search(numbered)]
        best = [list(itertools.chain(*of_request)) for of_request in zip(*shares, strict=True)]
        if options.mbr:
            drawn = (lines for batch in batches for lines in self._draw(options, batch, options.mbr, options.seed or 0))
            return list(map(self._least_risky, best, drawn))
        return best

    def _is_ours_on_cpu(self) -> bool:
        """Whether threads can share the models: a user's own layers may keep state."""
        modules = (type(module).__module__ for model in self._models for module in model.modules())
        return takes_cpu_path(self._device) and all(name.startswith(("lit_seq.", "torch.")) for name in modules)

    def _search_tokens(self) -> int:
        """Return the tokens to decode at once. A large vocabulary takes fewer, and on a CPU so does a large decoder."""
        networks = [model.network for model in self._models]
        if not takes_cpu_path(self._device) or not all(isinstance(each, Transformer) for each in networks):
            return min(SEARCH_TOKENS, max(_FEWEST_SEARCH_TOKENS, _LOGITS // len(self._vocabulary.target)))
        width = sum(network.dim * len(cast(Transformer, network).decoder.blocks) for network in networks)
        return min(SEARCH_TOKENS, max(_FEWEST_SEARCH_TOKENS, _CACHED_VALUES // width))

    def _draw(self, options: Search, requests: list[Request], count: int, seed: int | None) -> list[list[Hypothesis]]:
        most = torch.tensor([request.most for request in requests], device=self._device)
        seeds, rules = [_seed_for(request, seed) for request in requests], self._rules(options, requests)
        return sample_lines(
            self._stepper(requests, count),
            most,
            seeds,
            count,
            Sampler(options.temperature, options.top_k, options.top_p),
            options.penalty,
            rules,
        )

    def _stepper(self, requests: list[Request], beams: int) -> Stepper:
        source, mask = (tensor.to(self._device) for tensor in pad([request.source for request in requests]))
        steps, members = max(request.most for request in requests) + 1, list[Stepper]()
        for model in self._models:
            parts = (model.embeddings, cast(Any, model.network), model.head, source, mask)
            is_fast = TransformerStepper.suits(model.network, beams)
            members.append(TransformerStepper(*parts, beams, steps) if is_fast else TranslationStepper(*parts))
        return members[0] if len(members) == 1 else EnsembleStepper(members)

    def _rules(self, options: Search, requests: list[Request]) -> list[Constraint]:
        rules: list[Constraint] = [_one_visible_line(self._vocabulary.target)]
        if any(request.fewest for request in requests):
            rules.append(MinLength(torch.tensor([request.fewest for request in requests], device=self._device)))
        if options.no_repeat:
            rules.append(NoRepeat(options.no_repeat))
        if any(request.prefix for request in requests):
            return [ForcedPrefix(pad([[*request.prefix, EOS] for request in requests])[0].to(self._device), rules)]
        return rules

    def _least_risky(self, best: list[Hypothesis], drawn: list[Hypothesis]) -> list[Hypothesis]:
        candidates = best + drawn
        texts = [self._vocabulary.target.decode(each.ids) for each in candidates]
        return [candidates[index] for index in rank_by_risk(texts, texts[len(best) :])]


def _decoding_weights(model: "Translator") -> list[Tensor]:
    return [*getattr(model.network, "decoder", model.network).parameters(), *model.head.parameters()]


def _seed_for(request: Request, seed: int | None) -> int:
    if seed is None:
        return int(torch.randint(2**62, ()))
    return seed_from(seed, request.source)
