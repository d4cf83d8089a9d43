"""`translate_file` and its command: a file or a folder on disk, with a progress bar, review marks and atomic writes."""

import contextlib
import filecmp
import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated, Any

from tqdm import tqdm

import lit_seq
from lit_seq.cli.arguments import load_model
from lit_seq.csv_writer import UNREVIEWED, format_row
from lit_seq.decoding.options import Search
from lit_seq.documents.document import MEMORY_NOTE, Settings
from lit_seq.documents.inline_markup import TAG
from lit_seq.documents.translation_job import DOCUMENT_FORMATS, Job, Result, format_for
from lit_seq.errors import UserError, counted, is_interactive, printable, require, say
from lit_seq.files import local_path
from lit_seq.outputs import Name, make_folder, named_format, open_output
from lit_seq.tokenization.tokenizers import Direction
from lit_seq.translation.language_pairs import for_direction
from lit_seq.translation.pipeline import TextOptions
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.glossary import as_glossary
from lit_seq.translation.translation_memory import Memory

UNSUPPORTED_OPTIONS = ("nbest", "alignment", "confidence", "expected_chrf")
"""The options of `search` whose results a file cannot hold."""
_LINES_AT_ONCE = 1000


def translate_file(
    model: Any,
    path: Name,
    out: Name,
    *,
    review_below: float | None = None,
    column: str | Sequence[str] = (),
    encoding: str | None = None,
    **options: Any,
) -> int:
    """Write a file in its own format, with its text translated. Return how many segments are below `review_below`.

    Args:
        model: A translator, or a path or name that `lit_seq.load` opens.
        path: A file, whose extension names its format, or a folder.
        out: The file or the folder to write.
        review_below: Mark segments for review whose expected chrF, from 0 to 100, is below this. If the format has
            no notes, they are listed in OUT.review.tsv.
        column: The column of a table to translate. By default, the one named for the source language.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        options: The options of `Translator.search`, such as `memory`, `glossary`, `beam` and `to`.
    """
    require(review_below is None or 0 <= review_below <= 100, "--review-below is an expected chrF, from 0 to 100.")
    for name in UNSUPPORTED_OPTIONS:
        require(not options.get(name), f"A translated file has no place for {name}. Use --review-below, or translate.")
    source = local_path(path)
    target = local_path(out)
    require(source.exists(), f"{path}: not found. Check the path.")
    run = _Run(model, review_below, [column] if isinstance(column, str) else column, encoding, options)
    if source.is_dir():
        run.translate_folder(source, target)
    else:
        same_format = DOCUMENT_FORMATS.get(target.suffix.lower(), format_for(str(source)))
        require(same_format is format_for(str(source)), f"{out} is named as another format. End it in {source.suffix}.")
        run.translate(source, target)
    summary = f"Translated {counted(run.counts['segments'], 'segment')} into {out}"
    if options.get("memory"):
        summary += f", {run.counts['remembered']:,} of them from the memory"
    say(f"{summary}.")
    if review_below is not None:
        say(f"To review, with an expected chrF below {review_below:g}: {run.counts['doubtful']:,}")
    return run.counts["doubtful"]


class _Run:
    """One call of `translate_file`, which reads the model, the glossary and the memory once for all its files."""

    def __init__(
        self,
        model: Any,
        review_below: float | None,
        columns: Sequence[str],
        encoding: str | None,
        options: dict[str, Any],
    ) -> None:
        self._inputs = [given for given in (model, options.get("glossary")) if isinstance(given, str | os.PathLike)]
        self._model = lit_seq.load(model) if isinstance(model, str | os.PathLike) else model
        require(hasattr(self._model, "search"), f"A {type(self._model).__name__} cannot translate. Give a translator.")
        vocabulary = self._model.vocabulary
        require(not vocabulary.source.columns, "This model reads several columns. Use `translate --column`.")
        direction = Direction(*map(options.get, Direction._fields))
        stats = stats_of(for_direction(vocabulary, direction))
        target = stats.target_language or direction.to or next(iter(vocabulary.languages or ()), "")
        self._settings = Settings(stats.language or direction.source_language or "", target, encoding, columns)
        if isinstance(glossary := options.get("glossary"), str | os.PathLike):
            options["glossary"] = as_glossary(glossary, encoding, stats.language, stats.target_language)
        if not (options.get("protect", True) and stats.keeps_markup):  # always mask the file's inline tags
            patterns = options.get("protect_pattern", ())
            options["protect_pattern"] = [TAG.pattern, *([patterns] if isinstance(patterns, str) else patterns)]
        self._entries = None
        if memory := options.get("memory"):
            options["memory"] = memory if isinstance(memory, Memory) else Memory(memory, encoding)
            self._entries = options["memory"].entries(vocabulary, direction)
            self._inputs += options["memory"].files
        if review_below is not None:
            options["expected_chrf"] = True
        self._model.search([], **options)  # which checks the options before any file is read
        self._options = options
        self._review_below = review_below
        self.counts = Counter[str]()

    def translate_folder(self, source: Path, target: Path) -> None:
        """Translate the files whose format is known, and copy the others, such as a site's pictures."""
        folders = source.resolve(), target.resolve()
        is_apart = not (folders[0].is_relative_to(folders[1]) or folders[1].is_relative_to(folders[0]))
        require(is_apart, f"{source} and {target} lie one within the other. Write to another folder.")
        files = sorted(_files(source))
        known = {file for file in files if file.suffix.lower() in DOCUMENT_FORMATS}
        require(known, f"{source} holds no file with one of the extensions {' '.join(DOCUMENT_FORMATS)}.")
        for file in sorted(known):
            self._read(file)  # so that a damaged file is refused before any is written
        for file in files:
            out = target / file.relative_to(source)
            make_folder(out.parent)
            if file in known:
                say(str(out))
                self.translate(file, out)
                continue
            with self._open(out, "", file, [named_format(out)]) as copy, file.open("rb") as original:
                shutil.copyfileobj(original, copy)
        if len(files) > len(known):
            say(f"Copied {counted(len(files) - len(known), 'file')} of other formats.")

    def translate(self, source: Path, target: Path) -> None:
        """Translate one file. With `review_below`, a format without notes also gets a `.review.tsv` table."""
        job = self._read(source)
        form = named_format(target if target.suffix.lower() in DOCUMENT_FORMATS else source)
        segments = []
        table = [format_row(["place", "source", "output", "status", "expected_chrf"])]
        with self._open(target, form, source) as file:
            for old, (new, chrf) in zip(job.segments, job.translated(self._search(job.lines, source)), strict=True):
                if chrf < (self._review_below or 0):
                    new = new._replace(note=f"Review: the expected chrF is {chrf:.1f}.")
                    table.append(format_row([old.place, old.text, new.text, UNREVIEWED, float(chrf)], decimals=1))
                segments.append(new)
                self.counts.update(segments=1, remembered=new.note == MEMORY_NOTE)
            self.counts["doubtful"] += len(table) - 1
            file.write(job.document.write(segments))
            if self._review_below is not None and not job.document.holds_notes:
                with self._open(Path(f"{target}.review.tsv"), "tsv", source) as beside:
                    beside.write("".join(f"{row}\n" for row in table).encode())
                say(f"What to review is listed in {target}.review.tsv.")

    @contextlib.contextmanager
    def _open(self, path: Path, form: str, source: Path, languages: Sequence[str] = ()) -> Iterator[IO[bytes]]:
        """Open an output. An existing file that differs is backed up, since it may hold a reviewer's corrections."""
        numbered = (Path(f"{path}.~{number}~") for number in itertools.count(1))
        backup = next(itertools.filterfalse(os.path.lexists, numbered))
        with open_output(path, form, [source, *self._inputs], languages) as file:
            yield file
            if is_replaced := path.is_file() and path.stat().st_size:
                shutil.copy2(path, backup)
        if is_replaced and filecmp.cmp(path, backup, shallow=False):
            backup.unlink()
        elif is_replaced:
            say(f"The earlier {path} is kept as {backup.name}.")

    def _read(self, path: Path) -> Job:
        try:
            with path.open("rb") as file:
                data = file.read(min(path.stat().st_size, self._settings.max_bytes) + 1)
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}.") from None
        return Job(str(path), data, self._settings, lambda text: bool(self._entries and self._entries.find(text)))

    def _search(self, lines: list[str], path: Path) -> list[Result]:
        """Return the search result of each line, translating duplicates only once."""
        distinct = list(dict.fromkeys(lines))
        results: dict[str, Result] = {}
        is_short = len(distinct) <= _LINES_AT_ONCE
        seconds = 0.1 if is_interactive() else 10
        title = printable(path.name)
        with tqdm(None, title, len(distinct), unit=" lines", mininterval=seconds, disable=is_short) as bar:
            for start in range(0, len(distinct), _LINES_AT_ONCE):
                block = distinct[start : start + _LINES_AT_ONCE]
                results.update(zip(block, self._model.search(block, **self._options), strict=True))
                bar.update(len(block))
        return [results[line] for line in lines]


def _files(folder: Path) -> Iterator[Path]:
    """Yield a folder's files at any depth, but no hidden one, no lock file of Office, and none behind a link."""
    for path in folder.iterdir():
        if path.is_symlink():
            say(f"{path} is a link, and is left out.")
        elif not path.name.startswith((".", "~$")):
            yield from _files(path) if path.is_dir() else filter(Path.is_file, [path])


def command(
    model: str,
    path: str,
    *,
    out: str,
    device: str = "auto",
    **options: Annotated[Any, translate_file, Search, TextOptions],
) -> None:
    """Translate a file, or a folder of them. Each comes back in its own format, with only its text changed.

    The formats are PO, XLIFF, SRT, WebVTT, HTML, Markdown, DOCX, XLSX, CSV, TSV, JSON and plain text.

    Args:
        model: A checkpoint, a run folder, an export, or hf:NAME for a pretrained model.
    """
    translate_file(load_model(model, device, "translate"), path, out, **options)


command.lacks = UNSUPPORTED_OPTIONS  # type: ignore[attr-defined]
