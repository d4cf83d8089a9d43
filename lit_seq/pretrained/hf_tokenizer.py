"""Wraps a Hugging Face tokenizer as a `Tokenizer`, with the language tokens of each family of translators."""

import base64
import re
import tempfile
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from lit_seq.errors import UserError, require, warn
from lit_seq.pretrained.hf_libraries import extra, quietly
from lit_seq.readers.language_codes import closest_language
from lit_seq.tokenization.tokenizers import EOS, UNK, Direction, SourceTemplate, Tokenizer
from lit_seq.tokenization.word_boundaries import WORD_STARTS

_CODE = re.compile(r"__(.+)__|([a-z]{2,3}_[A-Z][A-Za-z]{1,3})")  # M2M-100's, and NLLB's or mBART's
_MARK = re.compile(r">>(.+)<<|<2([^>]+)>")  # OPUS-MT's and MADLAD-400's target-language tags, put before a source


class PretrainedTokenizer(Tokenizer):
    """The tokenizer that comes with an `hf:` model. It is never fitted.

    Its ids are the model's own, except for two swaps that move EOS to 0 and the unknown token to 1.
    A source's prefix tokens start with the decoder's prompt, so that training, search and exports all use the same.

    Args:
        side: What it tokenizes: `source`, `target`, `both` if the two share it, or a language model's `text`.
    """

    _state: dict[str, Any]

    def __init__(self, side: str = "both") -> None:
        super().__init__()
        self.side = side

    @classmethod
    def of(
        cls, original: Any, side: str, size: int, start: int | None, prefixes: Sequence[str]
    ) -> "PretrainedTokenizer":
        """Wrap a tokenizer, given its model's vocabulary size, its start id, and the task prefixes that it knows."""
        for key in ("is_local", "local_files_only"):  # or else how it was loaded would change the fingerprint
            original.init_kwargs.pop(key, None)
        with tempfile.TemporaryDirectory() as folder, quietly():
            original.save_pretrained(folder)
            files = {
                file.name: base64.b64encode(zlib.compress(file.read_bytes(), 1)).decode()
                for file in sorted(Path(folder).iterdir())
                if file.is_file()
            }
        tokenizer = cls(side)
        tokenizer.load_state_dict({"files": files, "size": size, "start": start, "prefixes": list(prefixes)})
        return tokenizer

    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        raise UserError("A PretrainedTokenizer comes with its model. Start from that, with --init_from hf:NAME.")

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.__dict__ = self.__getstate__() | {"_state": state}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the cached properties. An unpickled `transformers` tokenizer would look for its files."""
        cached = {name for name, member in vars(PretrainedTokenizer).items() if isinstance(member, cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}

    def write_files(self, folder: Path) -> None:
        """Write the tokenizer's files, for `AutoTokenizer.from_pretrained`."""
        for name, packed in self._state["files"].items():
            is_plain = Path(name).name == name != "config.json" and not name.lower().endswith((".py", ".pyc"))
            require(is_plain, f"The checkpoint is damaged: its tokenizer names the file {name!r}.")
            (folder / name).write_bytes(zlib.decompress(base64.b64decode(packed)))

    @cached_property
    def original(self) -> Any:
        """The wrapped `transformers` tokenizer."""
        with tempfile.TemporaryDirectory() as folder:
            self.write_files(Path(folder))
            original = open_tokenizer(folder)
        if (codes := language_tokens(original)) and hasattr(original, "src_lang"):
            original.src_lang = original.tgt_lang = next(iter(codes))  # any language; `template` replaces its id
        return original

    # Ids

    @cached_property
    def original_ids(self) -> list[int]:
        """The Hugging Face id for each lit_seq id."""
        ids = list(range(len(self)))
        swaps = {EOS: self.original.eos_token_id}
        if self.has_unknown:
            swaps[UNK] = self.original.unk_token_id
        for ours, theirs in swaps.items():
            ids[ids.index(theirs)] = ids[ours]
            ids[ours] = theirs
        return ids

    @cached_property
    def _text_ids(self) -> dict[int, int]:
        """Maps Hugging Face ids to lit_seq ids, except special tokens: a literal `</s>` must not end a text."""
        special = {index for index, token in self.original.added_tokens_decoder.items() if token.special}
        special.update(self.original.all_special_ids)
        special.update(self.original.convert_tokens_to_ids(list(language_tokens(self.original).values())))
        spelled = set(self.original.get_vocab().values()) - special
        return {theirs: ours for ours, theirs in enumerate(self.original_ids) if theirs in spelled}

    @cached_property
    def has_unknown(self) -> bool:  # type: ignore[override]
        return self.original.unk_token_id not in (None, self.original.eos_token_id)

    @property
    def start_id(self) -> int:
        """The Hugging Face id of the decoder's start token, or of a language model's BOS."""
        return self._state["start"]

    @property
    def start_token(self) -> str:
        """The token string of `start_id`."""
        return self.original.convert_ids_to_tokens(self.start_id)

    @cached_property
    def line_break(self) -> int:  # type: ignore[override]
        last = self.encode(["a\n"])[0][-1:]
        return last[0] if self.decode(last) == "\n" else EOS

    @cached_property
    def tokens(self) -> list[str]:
        spellings = {index: token for token, index in self.original.get_vocab().items()}
        return [spellings.get(index, f"<unused {index}>") for index in self.original_ids]

    def __len__(self) -> int:
        return self._state["size"]

    def banned_ids(self) -> list[int]:
        allowed = {EOS, UNK if self.has_unknown else EOS, *self._text_ids.values()}
        return [index for index in range(len(self)) if index not in allowed]

    # Text

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        texts = {"text_target" if self.side == "target" else "text": list(map(self.normalize, lines))}
        settings = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        encoded = self.original(**texts, **settings)["input_ids"] if lines else []
        return [[self._text_ids.get(index, UNK) for index in ids] for ids in encoded]

    def encode_unfinished(self, line: str) -> tuple[list[int], list[int]]:
        """Encode a prompt without its trailing space, and return the ids to ban next: those that start no word."""
        if not (line.endswith(" ") and line.strip()):
            return super().encode_unfinished(line)
        inside_word = [index for index, token in enumerate(self.tokens) if token[:1] not in WORD_STARTS]
        return self.encode([line[:-1]])[0], inside_word

    def decode(self, ids: Sequence[int]) -> str:
        settings = {"clean_up_tokenization_spaces": False} if self.side == "text" else {}
        theirs = [self.original_ids[index] for index in ids]
        return self.original.decode([index for index in theirs if index in self._text_ids], **settings)

    def save(self, prefix: Path) -> list[Path]:
        prefix.mkdir()
        self.write_files(prefix)
        return sorted(prefix.iterdir())

    # Languages

    @cached_property
    def language_ids(self) -> dict[str, int]:
        """The Hugging Face id of each language's token, by language code."""
        tokens = {} if self.side == "text" else language_tokens(self.original)
        return {code: self.original.convert_tokens_to_ids(token) for code, token in tokens.items()}

    @cached_property
    def named_languages(self) -> list[str]:  # type: ignore[override]
        return list(self.language_ids)

    @property
    def names_source(self) -> bool:  # type: ignore[override]
        return bool(self.language_ids) and hasattr(self.original, "src_lang")

    @property
    def prefixes(self) -> list[str]:  # type: ignore[override]
        return self._state["prefixes"]

    def match_languages(self, names: Sequence[str]) -> list[str]:
        return [closest_language(name, self.named_languages) or name for name in names]

    def template(self, direction: Direction) -> SourceTemplate:
        if direction.source_prefix is None and (known := self.prefixes):
            warn(f"This model expects --source-prefix (in `fit`, --data.source_prefix): {', '.join(map(repr, known))}.")
        to = self.language_ids.get(direction.to or "")
        start, end = self._around("text", self.language_ids.get(direction.source_language or ""))
        mark = language_tokens(self.original)[str(direction.to)] if to is not None and not self.names_source else ""
        instruction = f"{mark} {(direction.source_prefix or '').strip()}".strip()
        start = [*self._prompt(to), *start, *self.original(instruction, add_special_tokens=False)["input_ids"]]
        ours = self.original_ids.index
        return SourceTemplate(tuple(map(ours, start)), tuple(map(ours, end)) or (EOS,))

    @property
    def prompt_length(self) -> int:
        """The length of the decoder prompt, which is stored at the start of a source's prefix tokens."""
        return len(self._prompt(next(iter(self.language_ids.values()), None)))

    def _prompt(self, language: int | None) -> list[int]:
        """Return the decoder prompt: the start id, and the prefix of every target, such as a language token."""
        before, _ = self._around("text_target", language)
        if self.names_source and language is not None and language not in before:
            before = [*before, language]  # where labels end in the code, the decoder still starts with it
        return before if self.start_id in (None, *self.language_ids.values()) else [self.start_id, *before]

    def _around(self, argument: str, language: int | None) -> tuple[list[int], list[int]]:
        """Return the special ids that `transformers` adds before and after a text in `language`."""
        ids = self.original(**{argument: "a"})["input_ids"]
        bare = self.original(**{argument: "a"}, add_special_tokens=False)["input_ids"]
        at = next(at for at in range(len(ids)) if ids[at : at + len(bare)] == bare)
        ids = [language if index in self.language_ids.values() else index for index in ids]
        return ids[:at], ids[at + len(bare) :]


def open_tokenizer(name: str | Path, config: Any = None, **settings: Any) -> Any:
    """Load the `transformers` tokenizer of a hub model or a folder, without running remote code."""
    auto = extra("transformers.models.auto.tokenization_auto")
    with quietly():
        # `transformers` loads any of its classes that the files name, without passing `trust_remote_code` on.
        named = auto.get_tokenizer_config(name, **settings).get("tokenizer_class")
        classes = map(auto.tokenizer_class_from_name, filter(None, [named, getattr(config, "tokenizer_class", None)]))
        for kind in filter(None, classes):
            is_tokenizer = isinstance(kind, type) and issubclass(kind, extra().PreTrainedTokenizerBase)
            require(is_tokenizer, f"The tokenizer's files name {kind}, which is no tokenizer.")
        original = auto.AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False, **settings)
    # M2M-100's class numbers its languages itself, and lists them among its tokens only if its files do.
    added = original.get_added_vocab()
    if unlisted := [token for token in getattr(original, "lang_token_to_id", ()) if token not in added]:
        original.add_special_tokens({"extra_special_tokens": unlisted}, replace_extra_special_tokens=False)
    return original


@lru_cache(maxsize=8)
def language_tokens(original: Any) -> dict[str, str]:
    """Return a `transformers` tokenizer's language tokens, by language code."""
    names_source = hasattr(original, "src_lang")
    tokens = original.get_added_vocab() if names_source else original.get_vocab()
    matches = filter(None, map((_CODE if names_source else _MARK).fullmatch, sorted(tokens, key=tokens.get)))
    return {match[1] or match[2]: match[0] for match in matches}


def new_language_token(original: Any, name: str) -> str:
    """Return a token that `language_tokens` will take for the language `name`."""
    if hasattr(original, "src_lang"):
        return name if _CODE.fullmatch(name) else f"__{name}__"
    return f">>{name}<<" if hasattr(original, "spm_source") else f"<2{name}>"
