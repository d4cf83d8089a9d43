"""The editor of a model whose source has several columns."""

from collections.abc import Sequence

from lit_seq.errors import UserError, require
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.alignment import Force, Link
from lit_seq.translation.text.editor import Editor, Part, TextOptions
from lit_seq.translation.text.preparing import Sentence

MAX_ROW_TOKENS = 4096


class RowEditor(Editor):
    """Gives the model each row whole, and leaves what it writes as it is."""

    def __init__(self, vocabulary: Vocabulary, force: Force, options: TextOptions) -> None:
        super().__init__(vocabulary, force, options)
        for name in ("glossary", "protect_pattern", "alignment"):
            require(not getattr(options, name), f"A model that reads several columns takes no {name}. Leave it out.")
        require(options.sentences != "split", "A model that reads several columns cannot split them into sentences.")

    def split(self, line: str) -> list[Part]:
        (ids,) = self.vocabulary.source.encode([line])
        limit = max(MAX_ROW_TOKENS, self.vocabulary.longest)
        require(len(ids) <= limit, f"The row that starts {line[:40]!r} has over {limit:,} tokens. Shorten it.")
        return [Part((0, len(line)), Sentence("", line, [], len(line)), ids)] if line else []

    def restore(self, drafts: Sequence[tuple[Part, str, str]]) -> list[str]:
        return [text for _, text, _ in drafts]

    def align(self, sources: Sequence[str], targets: Sequence[str]) -> list[list[Link]]:
        raise UserError("A model that reads several columns cannot align words.")


def editor_for(vocabulary: Vocabulary, force: Force, options: TextOptions) -> Editor:
    """Return the editor that suits a model."""
    return (RowEditor if vocabulary.source.columns else Editor)(vocabulary, force, options)
