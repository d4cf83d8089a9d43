"""Pairs whose source has several columns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from lit_seq.errors import require
from lit_seq.messages import counted
from lit_seq.readers.account import Account, describe
from lit_seq.readers.corpus import CorpusSpec, PairCorpus, open_pairs
from lit_seq.readers.pairs import Reading, Row

SEPARATOR = "\ufdd0"
"""Parts the cells of a source. Unicode keeps it for such inner use, and unlike a tab, it is never stripped."""


def join_cells(cells: Sequence[str]) -> str:
    """Return a source as one line, which is blank if all of its cells are."""
    cells = [cell.replace(SEPARATOR, "\ufffd").strip() for cell in cells]
    return SEPARATOR.join(cells) if any(cells) else ""


def open_joined(
    spec: CorpusSpec,
    names: Sequence[str],
    words: int,
    target: str | int | None,
    encoding: str | None,
    fields: Sequence[str | int] = (),
) -> list[PairCorpus]:
    """As `open_pairs`, for the source columns `names`. Those after the first `words` label each word of the first."""
    by_column = [open_pairs(spec, name, target, encoding, fields) for name in names]
    joined = []
    for first, *others in zip(*by_column, strict=True):
        require(
            len({tuple(part.files[1:] for part in corpus.parts) for corpus in (first, *others)}) == 1,
            f"{first.name}: a corpus lacks the file of one of {', '.join(names)}. Add it, or remove that corpus.",
        )
        is_same = (first.files, first.settings) == (others[0].files, others[0].settings)
        is_listed = is_same and not isinstance(spec, Mapping)
        corpora = [first] if is_listed else [first, *others]
        files = tuple(dict.fromkeys(file for corpus in corpora for file in corpus.files))
        name = ", ".join(map(str, files)) or first.name
        read = partial(_read, corpora, names, words, name)
        settings = (*first.settings, "joined", *names, str(words))
        joined.append(PairCorpus(name, files, read, settings, partial(_accounted, corpora, names, str(target))))
    return joined


def _read(corpora: list[PairCorpus], names: Sequence[str], words: int, name: str) -> Iterator[Row]:
    """Zip the readings of the columns, or split a single one whose sides are listed in order."""
    _accounted(corpora, names, "")
    for first, *others in zip(*corpora, strict=False):
        cells, targets = [first.source, *(row.source for row in others)], first.targets
        if not others:
            cells, targets = [first.source, *targets[: len(names) - 1]], targets[len(names) - 1 :]
            require(targets, f"{name}: give {', '.join(names)} and then the target, in that order.")
        require_labels(cells, names, words, f"{name}, line {first.line}")
        yield Row(first.line, join_cells(cells), targets, first.fields)


def require_labels(cells: Sequence[str], names: Sequence[str], words: int, place: str) -> None:
    """Refuse a source whose factors, the cells after the first `words`, do not have one label for each word."""
    for name, cell in zip(names[words:], cells[words:], strict=True):
        count, labels = len(cells[0].split()), len(cell.split())
        require(
            count == labels,
            f"{place}: {names[0]} has {counted(count, 'word')}, but {name} has {counted(labels, 'label')}. "
            "Give one for each, with spaces.",
        )


def _accounted(corpora: list[PairCorpus], names: Sequence[str], target: str) -> Reading:
    """Say what is read, and refuse a table without a header, in which every name would stand for the first column."""
    accounts = [corpus.accounts() for corpus in corpora]
    require(
        not accounts[0] or accounts[0] not in accounts[1:],
        f"{corpora[0].name} has no header that names {', '.join(names)}. Add one, or give column numbers.",
    )
    return Reading(iter(()), [Account(each.name, _summed_up(each, names, target)) for each in accounts[0]])


def _summed_up(account: Account, names: Sequence[str], target: str) -> str:
    notes = account.columns.rpartition("; unused: ")[2].partition("; ")[2]
    return "; ".join(filter(None, [describe(names, [target], []).partition("; unused")[0], notes]))
