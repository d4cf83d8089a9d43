"""A translator that has been exported to CTranslate2."""

import importlib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from lit_seq.batch import EOS
from lit_seq.decoding.beam import Hypothesis
from lit_seq.decoding.constraints import OneVisibleLine
from lit_seq.decoding.options import Search
from lit_seq.errors import UserError, require
from lit_seq.tokenization.segments import as_lines
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.alignment import Link
from lit_seq.translation.text.editor import Editor, TextOptions
from lit_seq.translation.translating import Request, Translation, texts_of, translate_lines

VOCABULARY_FILE = "lit_seq.json"
_OPTIONS = ("nbest", "batch_size", "length_penalty", "max_length", "max_ratio", "no_repeat")


def import_ctranslate2() -> ModuleType:
    """Return the module, or say how to install it."""
    try:
        return importlib.import_module("ctranslate2")
    except ImportError:
        raise UserError("This needs CTranslate2. Install it with `pip install ctranslate2`.") from None


def distinct_tokens(tokenizer: Tokenizer) -> list[str]:
    """Return the tokens as CTranslate2 knows them: by their spelling, so a word spelt `</s>` needs another."""
    return ["</s>", "<unk>", *(f"{token} " if token in ("</s>", "<unk>") else token for token in tokenizer.tokens[2:])]


class ExportedTranslator:
    """Translates as a `Translator` does, with CTranslate2's search.

    Its scores are a little higher, since it shares the probability of forbidden tokens out among the others.
    """

    def __init__(self, folder: Path, device: torch.device) -> None:
        engine = import_ctranslate2().Translator
        workers = {"inter_threads": torch.get_num_threads(), "intra_threads": 1} if device.type == "cpu" else {}
        try:
            self._vocabulary = Vocabulary.from_json((folder / VOCABULARY_FILE).read_bytes())
            self._engine = engine(str(folder), device.type, device_index=device.index or 0, **workers)
        except (RuntimeError, ValueError, KeyError, TypeError, MemoryError) as error:
            raise UserError(f"{folder} is damaged ({error}). Export the model again.") from None
        self._source, self._target = map(distinct_tokens, (self._vocabulary.source, self._vocabulary.target))
        self._target_ids = {token: index for index, token in enumerate(self._target)}
        self._banned = [[self._target[index]] for index in OneVisibleLine.of(self._vocabulary.target).banned.tolist()]

    def translate(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[str]:
        """See `Translator.translate`."""
        return texts_of(self.search(lines, beam, **options))

    def search(self, lines: Iterable[str], beam: int = 5, **options: Any) -> list[Translation]:
        """See `Translator.search`."""
        editor = Editor(self._vocabulary, self._force, TextOptions.take(options))
        search, usual = Search(beam, **options), Search()
        lacking = [name for name in options if name not in _OPTIONS and options[name] != getattr(usual, name)]
        require(not lacking, f"An exported model cannot search with {', '.join(lacking)}. Use its checkpoint.")

        def hypothesis(tokens: list[str], score: float) -> Hypothesis:
            ids = [self._target_ids[token] for token in tokens]
            return Hypothesis(
                [index for index in ids if index != EOS], score * len(ids) ** search.length_penalty, score
            )

        def start(requests: list[Request], most: int) -> list[Any]:
            return self._engine.translate_batch(
                [self._spell(each.source) for each in requests],
                max_batch_size=32,
                asynchronous=True,
                beam_size=beam,
                num_hypotheses=search.nbest or 1,
                length_penalty=search.length_penalty,
                no_repeat_ngram_size=search.no_repeat or 0,
                max_input_length=0,
                max_decoding_length=most,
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

        return translate_lines(lines, editor, search, find)

    def align(self, sources: Iterable[str], targets: Iterable[str], to: str | None = None) -> list[list[Link]]:
        """See `Translator.align`."""
        editor = Editor(self._vocabulary, self._force, TextOptions(to=to))
        return editor.align(as_lines(sources, "sources"), as_lines(targets, "targets"))

    def _spell(self, source: list[int]) -> list[str]:
        return [self._source[index] for index in source if index != EOS]  # it adds that, unless a tag ends the source

    def _force(self, pairs: list[tuple[list[int], list[int]]]) -> list[Sequence[float]]:
        sources = [self._spell(source) for source, _ in pairs]
        targets = [[self._target[index] for index in target] for _, target in pairs]
        results = self._engine.score_batch(
            sources, targets, max_batch_size=2048, batch_type="tokens", max_input_length=0
        )
        return [result.log_probs[:-1] for result in results]
