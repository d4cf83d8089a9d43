"""A translator that has been exported to CTranslate2."""

import importlib
import itertools
import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_seq.cores import usable_cores
from lit_seq.decoding.hypothesis import Hypothesis
from lit_seq.decoding.options import Search
from lit_seq.errors import UserError, require
from lit_seq.messages import say, warn
from lit_seq.special_ids import EOS
from lit_seq.tokenization.columns import source_lines
from lit_seq.tokenization.segments import as_lines
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.words import writable_ids
from lit_seq.translation.text.alignment import Link
from lit_seq.translation.text.editor import TextOptions
from lit_seq.translation.text.rows import editor_for
from lit_seq.translation.translating import Request, Translation, texts_of, translate_lines

VOCABULARY_FILE = "lit_seq.json"
_OPTIONS = ("nbest", "batch_size", "length_penalty", "max_length", "max_ratio", "no_repeat", "confidence")


def import_ctranslate2() -> ModuleType:
    """Return the module, or say how to install it."""
    try:
        return importlib.import_module("ctranslate2")
    except ImportError:
        raise UserError("This needs CTranslate2. Install it with `pip install ctranslate2`.") from None


def distinct_tokens(tokenizer: Tokenizer) -> list[str]:
    """Return the tokens as CTranslate2 knows them: by their spelling, so a word spelt `</s>` needs another."""
    return ["</s>", "<unk>", *(f"{token} " if token in ("</s>", "<unk>") else token for token in tokenizer.tokens[2:])]


def _cores() -> int:
    """Return as many as torch would use, without importing it."""
    if "torch" in sys.modules:
        return sys.modules["torch"].get_num_threads()
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(given)) if given.isdecimal() else usable_cores()


def _on_gpu(folder: Path, index: int, needed: bool) -> Any:
    """Return an engine that has run on the GPU, or None. CUDA's libraries are loaded only for the first batch."""
    try:
        engine = import_ctranslate2().Translator(str(folder), "cuda", device_index=index)
        engine.translate_batch([["</s>"]], max_decoding_length=1)
    except RuntimeError as error:
        require(not needed, f"CTranslate2 cannot use the GPU ({error}). Try --device cpu.")
        say(f"CTranslate2 cannot use the GPU ({error}), so it takes the CPU.")
        return None
    return engine


class ExportedTranslator:
    """Translates as a `Translator` does, with CTranslate2's search.

    Its scores are a little higher, since it shares the probability of forbidden tokens out among the others.
    """

    def __init__(self, folder: Path, device: str) -> None:
        library, (kind, _, index) = import_ctranslate2(), device.partition(":")
        gpus = library.get_cuda_device_count() if kind != "cpu" else 0
        kind = kind if kind != "auto" else "cuda" if gpus else "cpu"
        is_there = kind == "cpu" or (kind == "cuda" and (index or "0").isdecimal() and int(index or 0) < gpus)
        require(is_there, f"--device {device} is not available to CTranslate2 here. Try --device cpu.")
        self.folder = folder
        require(
            not (folder / "vocabulary.json").exists(),
            f"{folder} holds an exported language model, for ctranslate2.Generator. Here, use its checkpoint.",
        )
        engine = _on_gpu(folder, int(index or 0), needed=device != "auto") if kind == "cuda" else None
        try:
            self._adds_end = json.loads((folder / "config.json").read_bytes())["add_source_eos"]
            self.bound = self.named_vocabulary = Vocabulary.from_json((folder / VOCABULARY_FILE).read_bytes())
            self._engine = (
                engine
                if engine is not None
                else library.Translator(str(folder), "cpu", inter_threads=_cores(), intra_threads=1)
            )
        except (OSError, RuntimeError, ValueError, KeyError, TypeError, MemoryError) as error:
            raise UserError(f"{folder} is damaged ({error}). Export the model again.") from None
        source, target, architecture = self.bound.source, self.bound.target, self.bound.architecture
        self._source, self._target = (
            each.tokens if architecture else distinct_tokens(each) for each in (source, target)
        )
        self._opening = architecture["opening"] if architecture else 0  # a source's first ids are the decoder's
        self._positions = architecture["config"].get("max_position_embeddings") if architecture else None
        (listed,) = [*folder.glob("target_vocabulary.json"), *folder.glob("shared_vocabulary.json")]
        known = json.loads(listed.read_bytes())  # a converter drops some rows, and names others in its own way
        self._target_ids = {token: index for index, token in enumerate(self._target)}
        banned = set(writable_ids(target)[0])
        self._banned = [
            [token] for token in known if token not in self._target_ids or self._target_ids[token] in banned
        ]

    def translate(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[str]:
        """See `Translator.translate`."""
        return texts_of(self.search(lines, beam, **options))

    def search(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[Translation]:
        """See `Translator.search`."""
        editor = editor_for(self.bound, self._force, TextOptions.take(options))
        search, usual = Search(beam, **{**(self.bound.search_defaults or {}), **options}), Search()
        lacking = [name for name in options if name not in _OPTIONS and options[name] != getattr(usual, name)]
        require(not lacking, f"An exported model cannot search with {', '.join(lacking)}. Use its checkpoint.")

        forced = max(self._opening - 1, 0)

        def hypothesis(tokens: list[str], score: float) -> Hypothesis:
            ids = [self._target_ids[token] for token in tokens]
            return Hypothesis(
                [index for index in ids[forced:] if index != EOS], score * len(ids) ** search.length_penalty, score
            )

        def start(requests: list[Request], most: int) -> list[Any]:
            return self._engine.translate_batch(
                [self._spell(each.source) for each in requests],
                [self._target_prefix(each.source) for each in requests] if forced else None,
                max_batch_size=32,
                asynchronous=True,
                beam_size=beam,
                num_hypotheses=search.nbest or 1,
                length_penalty=search.length_penalty,
                no_repeat_ngram_size=search.no_repeat or 0,
                max_input_length=0,
                max_decoding_length=min(most + forced, self._positions or most + forced),
                suppress_sequences=self._banned,
                return_scores=True,
                return_end_token=True,
            )

        def find(batches: list[list[Request]]) -> list[list[Hypothesis]]:
            """CTranslate2 has one limit for a whole batch, so only requests with the same limit share one."""
            runs = itertools.groupby(itertools.chain(*batches), lambda request: request.most)
            started = [each for most, run in runs for each in start(list(run), most)]
            results = [each.result() for each in started]
            return [list(map(hypothesis, result.hypotheses, result.scores)) for result in results]

        def measure(target: list[int], source: list[int]) -> list[list[float]]:
            warn("An exported model has no dropout, so its confidence rests on plain probabilities alone.")
            return self._log_probs([(source, target)])

        return translate_lines(source_lines(lines, self.bound.source), editor, search, find, measure)

    def align(
        self, sources: Iterable[str], targets: Iterable[str], to: str | None = None, **direction: Any
    ) -> list[list[Link]]:
        """See `Translator.align`."""
        editor = editor_for(self.bound, self._force, TextOptions(to=to, **direction))
        return editor.align(as_lines(sources, "sources"), as_lines(targets, "targets"))

    def _spell(self, source: list[int]) -> list[str]:
        return [self._source[index] for index in source[self._opening : -1 if self._adds_end else None]]

    def _target_prefix(self, source: list[int]) -> list[str]:
        """Return what the decoder reads after its start token, such as a language's code."""
        return [self._target[index] for index in source[1 : self._opening]]

    def _force(self, pairs: list[tuple[list[int], list[int]]]) -> list[Sequence[float]]:
        return [line[:-1] for line in self._log_probs(pairs)]

    def _log_probs(self, pairs: list[tuple[list[int], list[int]]]) -> list[list[float]]:
        """Return those of each target's tokens, and of its end."""
        sources = [self._spell(source) for source, _ in pairs]
        targets = [self._target_prefix(source) + [self._target[index] for index in target] for source, target in pairs]
        results = self._engine.score_batch(
            sources, targets, max_batch_size=2048, batch_type="tokens", max_input_length=0
        )
        return [result.log_probs[-len(target) - 1 :] for result, (_, target) in zip(results, pairs, strict=True)]
