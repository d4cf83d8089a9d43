"""The SentencePiece tokenizer."""

import base64
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import sentencepiece

from lit_seq.errors import UserError, require
from lit_seq.part import Positive
from lit_seq.tokenization.tokenizers import EOS, UNK, Tokenizer

SPACE = "\u2581"  # how SentencePiece writes a space
_RESERVED = 2 + 256  # the end of line, the unknown piece, and a piece for each byte
_DEFAULT_SIZE = 4000
_LARGE_TEXT = 3_000_000  # characters, from which the default size is doubled
_DEFAULT_ALPHABET = 500
_MAX_LINE = 1000  # characters: longer lines are cut up, since the trainer would skip them


class SentencePiece(Tokenizer):
    """Lossless SentencePiece subwords with byte fallback: any text decodes to itself, up to Unicode NFC.

    Args:
        size: The maximum vocabulary size. By default 4,000, or 8,000 for a text of three million characters or more;
            plus one for each distinct character past 500.
        algorithm: The subword algorithm: byte-pair encoding (`bpe`), or a `unigram` language model.
        marker: The BPE suffix of already segmented text, whose subwords are joined before tokenising. `@@` is detected.
        file: A SentencePiece `.model` file to load. It keeps its own normalisation.
    """

    def __init__(
        self,
        size: Positive[int] | None = None,
        algorithm: Literal["bpe", "unigram"] = "bpe",
        lowercase: bool = False,
        marker: str | None = None,
        file: str | Path | None = None,
    ) -> None:
        super().__init__(lowercase, marker, file)
        self.size = size
        self.algorithm = algorithm

    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        if self.file is None:
            self._load(self._train([self.prepare(line) for line in even_sample(lines)], threads))
            return
        require(self.file.is_file(), f"{self.file}: not found. Check the path.")
        try:
            self._load(self.file.read_bytes())
        except (OSError, RuntimeError, ValueError):
            raise UserError(f"{self.file} is not a SentencePiece model. Give the .model file.") from None

    def _train(self, sample: list[str], threads: int) -> bytes:
        alphabet = len(set().union(*sample) | {" "})
        default = _DEFAULT_SIZE * (2 if sum(map(len, sample)) >= _LARGE_TEXT else 1)
        size = self.size or default + max(0, alphabet - _DEFAULT_ALPHABET)
        require(any(line.strip() for line in sample), "The training text is blank: there is nothing to learn from.")
        require(
            size >= _RESERVED + alphabet,
            f"The tokenizer's size is {size}, but this text's characters and the 256 bytes need "
            f"{_RESERVED + alphabet}. Raise --data.tokenizer.size.",
        )
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type=self.algorithm,
            vocab_size=size,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            character_coverage=1.0,
            eos_id=EOS,
            unk_id=UNK,
            bos_id=-1,
            # Fixed, since the model file records it and unigram training depends on it: all nodes must get one model.
            num_threads=16,
            minloglevel=2,
        )
        return model.getvalue()

    def _load(self, model: bytes) -> None:
        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        processor.load_from_serialized_proto(model)
        # A user's model numbers its special pieces in its own way; ours always come first.
        plain = [n for n in range(len(processor)) if not (processor.is_control(n) or processor.is_unknown(n))]
        self._model_ids = [processor.eos_id(), processor.unk_id(), *plain]
        self._our_ids = {model_id: index for index, model_id in enumerate(self._model_ids)}
        self._renumbered = self._model_ids != list(range(len(processor)))
        self._tokens = ["</s>", "<unk>", *processor.id_to_piece(plain)]
        self.has_unknown = not any(map(processor.is_byte, plain))

    def prepare(self, line: str) -> str:
        """Return the text that SentencePiece is given for a line."""
        return self.normalize(self.join_subwords(line))

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        texts = [self.prepare(line) for line in lines]
        if threads == 1:  # given a list, it would start a thread, which takes longer than a line does
            encoded = list(map(self._processor.encode, texts))
        else:
            encoded = self._processor.encode(texts, num_threads=threads)
        for row, text in enumerate(texts):
            if SPACE in text and not self.has_unknown:
                encoded[row] = self._encode_keeping_space_sign(text)
        return [[self._our_ids[n] for n in ids] for ids in encoded] if self._renumbered else encoded

    def encode_unfinished(self, line: str) -> tuple[list[int], list[int]]:
        """Encode a prompt without its trailing space, and ban the next tokens that do not start with a space."""
        if not (line.endswith(" ") and line.strip() and SPACE in self._tokens):
            return super().encode_unfinished(line)
        return self.encode([line[:-1]])[0], [n for n, token in enumerate(self._tokens) if not token.startswith(SPACE)]

    def _encode_keeping_space_sign(self, text: str) -> list[int]:
        """Encode a literal U+2581 as byte tokens, since SentencePiece would read it as a space."""
        processor = self._processor
        sign = [processor.piece_to_id(f"<0x{byte:02X}>") for byte in SPACE.encode()]
        newline = processor.piece_to_id("<0x0A>")  # no line holds a newline, so it can be a placeholder for U+2581
        ids = processor.encode(text.replace("\n", " ").replace(SPACE, "\n"))
        return [piece for n in ids for piece in (sign if n == newline else [n])]

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode([self._model_ids[index] for index in ids])

    def state_dict(self) -> dict[str, Any]:
        return {"model": base64.b64encode(self._model).decode()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._load(base64.b64decode(state["model"]))

    def save(self, prefix: Path) -> list[Path]:
        file = prefix.with_name(f"{prefix.name}.model")
        file.write_bytes(self._model)
        return [file, *super().save(prefix)]


def even_sample(lines: Iterable[str], max_characters: int = 20_000_000) -> list[str]:
    """Keep every n-th line, with n just large enough to bound memory, in one pass over text of unknown size."""
    sample: list[str] = []
    stride = 1
    characters = 0
    short_lines = (line[at : at + _MAX_LINE] for line in lines for at in range(0, len(line) or 1, _MAX_LINE))
    for number, line in enumerate(short_lines):
        if number % stride == 0:
            sample.append(line)
            characters += len(line)
        if characters > max_characters:
            stride *= 3  # odd, since sources and targets alternate
            sample = sample[::3]
            characters = sum(map(len, sample))
    return sample
