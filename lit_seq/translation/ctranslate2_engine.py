"""The CTranslate2 engine, and the exported translator that runs on it. Nothing here imports torch."""

import functools
import importlib
import itertools
import json
import os
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from joblib import cpu_count as usable_cores

from lit_seq.data.samplers import length_batches
from lit_seq.decoding.options import MAX_LEADING_BLANKS, PATIENCE, Hypothesis, Pair, Request, Search
from lit_seq.errors import UserError, require, say, warn
from lit_seq.migrate import migrate_vocabulary
from lit_seq.tokenization.tokenizers import EOS, Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.word_boundaries import writable_ids
from lit_seq.translation.pipeline import TextTranslator

VOCABULARY_FILE = "lit_seq.json"
MIN_POSITIONS = 1024
"""A Transformer converted from lit_seq has position embeddings for at least this many positions."""
_UNSUPPORTED_OPTIONS = ("length_offset", "min_length", "min_ratio", "prefix", "sample", "mbr")
_BATCH_SIZE = 32
_BATCHES_SORTED_TOGETHER = 4  # for each thread: the length of CTranslate2's queue
_BATCH_TOKENS = 16_384  # where a source counts once for each hypothesis


def import_ctranslate2() -> ModuleType:
    """Return the module, or say how to install it."""
    try:
        return importlib.import_module("ctranslate2")
    except ImportError:
        raise UserError("This needs CTranslate2. Install it with `pip install ctranslate2`.") from None


def open_model(kind: str, folder: Path, device: str = "cpu", **options: Any) -> Any:
    """Return a `Translator` or a `Generator` of CTranslate2.

    It is created on a separate thread, because it sets the calling thread's OpenMP thread count, which torch shares.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(getattr(import_ctranslate2(), kind), str(folder), device, **options).result()


def require_options(search: Search, cure: str = "") -> None:
    """Refuse a search that CTranslate2 cannot run as torch does."""
    lacking = [name for name in _UNSUPPORTED_OPTIONS if getattr(search, name)]
    require(not lacking, f"CTranslate2 cannot search with {', '.join(lacking)}.{cure}")


def distinct_tokens(tokenizer: Tokenizer) -> list[str]:
    """Return unique token strings for CTranslate2. An ordinary token spelt `</s>` or `<unk>` gets a trailing space."""
    return ["</s>", "<unk>", *(f"{token} " if token in ("</s>", "<unk>") else token for token in tokenizer.tokens[2:])]


@functools.lru_cache(maxsize=4)
def token_rules(tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """Return the token ids that a translation must never contain, and a mask (V,) of the ids that are not blank."""
    banned, visible = writable_ids(tokenizer)
    return np.array(banned, np.int64), np.array(visible)


class CTranslate2Engine:
    """Decodes with the CTranslate2 model in `folder`. It loads the whole model, so the folder may then be deleted."""

    can_sample = False

    def __init__(self, folder: Path, vocabulary: Vocabulary, device: str = "cpu") -> None:
        self._translator = _on_gpu(folder, device)
        if self._translator is None:
            self._translator = open_model("Translator", folder, inter_threads=_cores(), intra_threads=1)
        self._adds_end = json.loads((folder / "config.json").read_bytes())["add_source_eos"]
        pretrained = vocabulary.architecture
        self._source_tokens = vocabulary.source.tokens if pretrained else distinct_tokens(vocabulary.source)
        self._target_tokens = vocabulary.target.tokens if pretrained else distinct_tokens(vocabulary.target)
        self._target_ids = {token: index for index, token in enumerate(self._target_tokens)}
        self._prompt_length = pretrained["opening"] if pretrained else 0  # leading source ids: the decoder prompt
        self._positions = pretrained["config"].get("max_position_embeddings") if pretrained else None
        banned, self._visible = token_rules(vocabulary.target)
        (listed,) = [*folder.glob("target_vocabulary.json"), *folder.glob("shared_vocabulary.json")]
        known = set(json.loads(listed.read_bytes()))  # a converter drops some rows, and names others in its own way
        self._banned = known - ({*self._target_tokens} - {self._target_tokens[index] for index in banned})

    def generate(self, requests: Iterable[Request], search: Search) -> list[list[Hypothesis]]:
        """See `Engine`. Scores are slightly above torch's, since CTranslate2 renormalises after banning tokens."""
        require(search.engine != "torch", "An exported model runs on CTranslate2 alone. For torch, use its checkpoint.")
        require_options(search, " Use the export's checkpoint.")
        rules = {
            "suppress_sequences": [[token] for token in self._banned],
            "no_repeat_ngram_size": search.no_repeat or 0,
        }
        requests = list(requests)
        order = sorted(range(len(requests)), key=lambda row: requests[row].max_length)
        started: dict[int, Any] = {}
        for limit, group in itertools.groupby(order, lambda row: requests[row].max_length):  # a batch has one limit
            rows = list(group)
            started.update(zip(rows, self._start([requests[row] for row in rows], search, limit, **rules), strict=True))
        return [self._hypotheses(started[row].result(), search) for row in range(len(requests))]

    def draft(self, requests: Iterable[Request], search: Search) -> list[list[Hypothesis]]:
        """Decode without constraints, so that scores equal torch's. A result that violates one becomes `[]`."""
        started: list[tuple[Request, Any]] = []
        unread = iter(requests)
        block_size = _BATCHES_SORTED_TOGETHER * _BATCH_SIZE * self._translator.num_translators
        while block := list(itertools.islice(unread, block_size)):  # preprocessed while earlier blocks are decoded
            pending = self._start_drafts(block, search)
            started += [(request, pending.get(row)) for row, request in enumerate(block)]
        drafts = []
        for request, result in started:
            best = self._hypotheses(result.result(), search) if result else []
            is_valid = all(self._is_valid(ids, request.max_length, search.no_repeat) for ids, _ in best)
            drafts.append(best if is_valid else [])
        return drafts

    def score(self, pairs: Sequence[Pair], dropout_seed: int | None = None) -> list[np.ndarray]:
        """See `Engine`."""
        if pairs and dropout_seed is not None:
            warn("An exported model has no dropout, so its confidence rests on plain probabilities alone.")
        sources = [self._as_tokens(source) for source, _ in pairs]
        targets = [self._prompt(source) + [self._target_tokens[index] for index in target] for source, target in pairs]
        scored = self._translator.score_batch(
            sources, targets, max_batch_size=2048, batch_type="tokens", max_input_length=0
        )
        return [np.array([line.log_probs[-len(target) - 1 :]]) for line, (_, target) in zip(scored, pairs, strict=True)]

    def _start_drafts(self, requests: list[Request], search: Search) -> dict[int, Any]:
        """Distribute batches of similar length round-robin over the threads. Return the pending results by row."""
        if 2 * search.beam > len(self._target_tokens):  # CTranslate2 would fill the beam with impossible hypotheses
            return {}
        rows = [row for row, (source, _, limit, _) in enumerate(requests) if max(len(source), limit) < MIN_POSITIONS]
        lengths = [len(requests[row].source) for row in rows]
        threads = self._translator.num_translators
        pending: dict[int, Any] = {}
        for numbers in length_batches(lengths, threads * _BATCH_TOKENS // search.beam, threads * _BATCH_SIZE):
            for thread in range(min(threads, len(numbers))):
                batch = {rows[number]: requests[rows[number]] for number in numbers[thread::threads]}
                limit = max(request.max_length for request in batch.values()) + 1  # with the end of the line
                results = self._start([*batch.values()], search, limit, min_decoding_length=0)
                pending.update(zip(batch, results, strict=True))
        return pending

    def _start(self, batch: Sequence[Request], search: Search, limit: int, **rules: Any) -> list[Any]:
        """Hand a batch to CTranslate2's threads, and return its pending results."""
        prompts = [self._prompt(request.source) for request in batch]
        limit += len(prompts[0])
        return self._translator.translate_batch(
            [self._as_tokens(request.source) for request in batch],
            prompts if prompts[0] else None,
            max_batch_size=min(search.batch_size or _BATCH_SIZE, _BATCH_SIZE),
            asynchronous=True,
            beam_size=search.beam,
            patience=PATIENCE,
            num_hypotheses=search.nbest or 1,
            length_penalty=search.length_penalty or 1e-9,  # at 0, CTranslate2 uses another stopping rule
            max_input_length=0,
            max_decoding_length=min(limit, self._positions or limit),
            return_scores=True,
            return_end_token=True,
            **rules,
        )

    def _hypotheses(self, result: Any, search: Search) -> list[Hypothesis]:
        hypotheses = []
        for tokens, score in zip(result.hypotheses, result.scores, strict=True):
            ids = [self._target_ids[token] for token in tokens[max(self._prompt_length - 1, 0) :]]
            log_prob = score * len(tokens) ** search.length_penalty
            hypotheses.append(Hypothesis([index for index in ids if index != EOS], log_prob))
        return hypotheses

    def _is_valid(self, ids: list[int], max_length: int, no_repeat: int | None) -> bool:
        if no_repeat:
            ngrams = [tuple(ids[start : start + no_repeat]) for start in range(len(ids) - no_repeat + 1)]
            if len(set(ngrams)) < len(ngrams):
                return False
        is_allowed = self._banned.isdisjoint(self._target_tokens[index] for index in ids)
        return is_allowed and len(ids) <= max_length and bool(self._visible[ids[: MAX_LEADING_BLANKS + 1]].any())

    def _as_tokens(self, source: list[int]) -> list[str]:
        return [self._source_tokens[index] for index in source[self._prompt_length : -1 if self._adds_end else None]]

    def _prompt(self, source: list[int]) -> list[str]:
        """Return the decoder prompt that follows the start token, such as a language code."""
        return [self._target_tokens[index] for index in source[1 : self._prompt_length]]


def _cores() -> int:
    """Return the number of CPU threads that torch would use, without importing torch."""
    if "torch" in sys.modules:
        return sys.modules["torch"].get_num_threads()
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(given)) if given.isdecimal() else usable_cores()


def _on_gpu(folder: Path, device: str) -> Any:
    """Return a GPU translator, or None to use the CPU. It runs a test batch, since only that loads CUDA's libraries."""
    kind, _, index = device.partition(":")
    gpus = 0 if kind == "cpu" else import_ctranslate2().get_cuda_device_count()
    if kind == "cpu" or (kind == "auto" and not gpus):
        return None
    is_there = kind in ("auto", "cuda") and (index or "0").isdecimal() and int(index or 0) < gpus
    require(is_there, f"--device {device} is not available to CTranslate2 here. Try --device cpu.")
    try:
        translator = open_model("Translator", folder, "cuda", device_index=int(index or 0))
        translator.translate_batch([["</s>"]], max_decoding_length=1)
    except RuntimeError as error:
        require(kind == "auto", f"CTranslate2 cannot use the GPU ({error}). Try --device cpu.")
        say(f"CTranslate2 cannot use the GPU ({error}), so it takes the CPU.")
        return None
    return translator


class ExportedTranslator(TextTranslator):
    """Translates as a `Translator` does, from a folder that `export` wrote for CTranslate2."""

    def __init__(self, folder: Path, device: str) -> None:
        require(
            not (folder / "vocabulary.json").exists(),
            f"{folder} holds an exported language model, for ctranslate2.Generator. Here, use its checkpoint.",
        )
        self.folder = folder
        try:
            vocabulary = Vocabulary.from_json(migrate_vocabulary((folder / VOCABULARY_FILE).read_bytes()))
            super().__init__(CTranslate2Engine(folder, vocabulary, device), vocabulary)
        except UserError:
            raise
        except (OSError, RuntimeError, ValueError, KeyError, TypeError, MemoryError) as error:
            raise UserError(f"{folder} is damaged ({error}). Export the model again.") from None
