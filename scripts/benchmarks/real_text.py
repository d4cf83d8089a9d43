"""How a translator, or its export, does on a test set rewritten as people really write.

python scripts/benchmarks/real_text.py runs/de-en data/multi30k/test_2016_flickr de en \\
    --train data/multi30k/train --tags scripts/benchmarks/real_text_tags.txt

With `-` for the test set, the pairs that a run held out of `--train` are used. To measure another version of
lit_seq, put it first on PYTHONPATH and give `--rows plain`. The rows `handling` and `quotes` suit a test set
of real text, such as NTREX, and `catalogues` needs gettext's programs.
"""

import argparse
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import polib
import sacrebleu

import lit_seq

SPANS = (
    *("%s", "%1$d", "{name}", "{{count}}", "${total}", "{ $user }", "&copy;", "<br/>", '<img src="a.png">'),
    *("https://example.org/a?b=1", "ana.b@example.org", "😀", "👩‍👩‍👧", "🇳🇬"),
)
# Written apart from the product's own patterns, so that it can disagree with them.
MARKUP = re.compile(r"</?[A-Za-z][^<>]*>|\{\{[^{}]*\}\}|\{[^{}]*\}|%(?:\d\$)?[sSd@]|&[A-Za-z]+;")
WORD = re.compile(r"[^\W\d_]+")
GRAMMAR = {"a", "an", "the", "is", "are"}  # a tag may take these in or leave them out
QUOTE = re.compile('["„“”«»]')
Row = tuple[str, str]


class Benchmark:
    """Each public method yields rows of the table."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.model = options, lit_seq.load(options.model)
        test = [options.test, options.references] if options.references else options.test
        self.data = lit_seq.ParallelDataModule(options.train, test, None, options.source, options.target)
        examples = self.data.examples("valid")[: options.lines]
        self.sources, self.references = [each[0] for each in examples], [each[1] for each in examples]
        is_chinese = sum(bool(re.search("[\u4e00-\u9fff]", line)) for line in self.references) > len(examples) / 2
        self.tokenize, self.space = ("zh", "") if is_chinese else ("13a", " ")
        self.translate(self.sources[:8])
        start = time.perf_counter()
        self.output = self.translate(self.sources)
        self.seconds = time.perf_counter() - start

    def translate(self, lines: list[str], **options: object) -> list[str]:
        if self.options.source_prefix:
            options["source_prefix"] = self.options.source_prefix
        return self.model.translate(lines, self.options.beam, **options)

    def bleu(self, output: list[str], references: list[str] | None = None, lowercase: bool = False) -> float:
        metric = sacrebleu.BLEU(lowercase=lowercase, tokenize=self.tokenize, force=True)
        return metric.corpus_score(output, [references or self.references]).score

    def against(
        self, output: list[str], plain: list[str], references: list[str] | None = None, lowercase: bool = False
    ) -> str:
        found, usual = (self.bleu(lines, references, lowercase) for lines in (output, plain))
        return f"{found:.1f} BLEU ({found - usual:+.1f})"

    def plain(self) -> Iterator[Row]:
        yield "Plain", f"{self.bleu(self.output):.2f} BLEU"
        yield "Speed on plain text", f"{len(self.sources) / self.seconds:.0f} lines/s"

    def sentences(self) -> Iterator[Row]:
        """A line without a final stop cannot be told from the next, so those are left out."""
        ended = [row for row, line in enumerate(self.sources) if line.endswith((*".?!。？！",))]
        sides = [[lines[row] for row in ended] for lines in (self.sources, self.references, self.output)]
        for count in (2, 4):
            sources, references, apart = (
                [space.join(lines[at : at + count]) for at in range(0, len(lines), count)]
                for lines, space in zip(sides, (" ", self.space, self.space), strict=True)
            )
            yield (
                f"{count} sentences a line, against one by one",
                self.against(self.translate(sources), apart, references),
            )

    def case(self) -> Iterator[Row]:
        for name, change in (("Lower case", str.lower), ("ALL CAPS", str.upper)):
            output = self.translate(list(map(change, self.sources)))
            references = [line.upper() for line in self.references]  # `ß` does not come back from capitals
            output, plain = ([line.upper() for line in lines] for lines in (output, self.output))
            yield name, self.against(output, plain, references)
        sources, references, plain = (
            [line.rstrip(" .。") for line in lines] for lines in (self.sources, self.references, self.output)
        )
        output = self.translate(sources)
        stops = sum(line.endswith((".", "。")) for line in output)
        yield "No final stop, here or in the references", f"{self.against(output, plain, references)}; {stops} stops"

    def spans(self) -> Iterator[Row]:
        rng, lines, inserted = random.Random(0), [], []
        for source in self.sources:
            words, spans = split(source), rng.sample([*SPANS, "<b>", "<b>"], rng.randint(1, 3))
            if "<b>" in spans:
                first, spans = rng.randrange(len(words)), [span for span in spans if span != "<b>"]
                last = min(first + rng.randrange(3), len(words) - 1)
                words[first], tags = "<b>" + words[first], ["<b>", "</b>"]
                words[last] = words[last].rstrip() + "</b>" + " " * words[last].endswith(" ")
            else:
                tags = []
            for span in spans:
                words.insert(rng.randrange(len(words)), f"{span} ")
            lines.append("".join(words))
            inserted.append(spans + tags)
        output = self.translate(lines)
        intact = [
            all(line.count(span) == 1 for span in spans) and line.find("<b>") <= line.find("</b>")
            for line, spans in zip(output, inserted, strict=True)
        ]
        yield "Lines whose spans are all intact", share(intact)
        any_span = re.compile(r"</?b>| ?(?:" + "|".join(map(re.escape, SPANS)) + ")")
        yield "Lines with 1 to 3 spans", self.against([any_span.sub("", line).strip() for line in output], self.output)

    def markup(self) -> Iterator[Row]:
        found = [
            [Counter(MARKUP.findall(line)) for line in pair] for pair in zip(self.sources, self.output, strict=True)
        ]
        if marked := [source == output for source, output in found if source]:
            yield "Lines whose own placeholders and tags all survive", share(marked)
            yield "Lines without any that gain none", share([not output for source, output in found if not source])

    def tags(self) -> Iterator[Row]:
        """Right: the tags hold the labelled words that the output has, and none that the reference has elsewhere."""
        if not self.options.tags:
            return
        labels = [line for line in self.options.tags.read_text().splitlines() if not line.startswith("#")]
        lines, wanted = [], []
        for label, source, reference in zip(labels, self.sources, self.references, strict=False):
            first, last, start, end = map(int, re.findall(r"\d+", label))
            words, theirs = source.split(), reference.split()
            words[first] = "<b>" + words[first]
            words[last] = re.sub(r"([.,]?)$", r"</b>\1", words[last], count=1)
            lines.append(" ".join(words))
            wanted.append((content(" ".join(theirs[start : end + 1])), content(reference)))
        right = []
        for line, (labelled, everywhere) in zip(self.translate(lines), wanted, strict=True):
            held = content(line.partition("<b>")[2].partition("</b>")[0])
            is_whole = labelled & content(re.sub("</?b>", "", line)) <= held
            right.append(bool(held) and is_whole and not held & (everywhere - labelled))
        yield "Tags that enclose the right words (model-labelled)", share(right)

    def numbers(self) -> Iterator[Row]:
        rng, lines, numbers = random.Random(0), [], []
        for source in self.sources:
            digits, words = rng.randint(1, 6), split(source)
            numbers.append(str(rng.randrange(10 ** (digits - 1), 10**digits)))
            words.insert(rng.randrange(len(words)), f"{numbers[-1]} ")
            lines.append("".join(words))
        output, pairs = self.translate(lines), []
        for line, number in zip(output, numbers, strict=True):
            pairs.append(re.subn(rf" ?(?<!\d){number}(?!\d)", "", line, count=1))
        yield "Numbers of 1 to 6 digits carried over", share([count for _, count in pairs])
        yield "Those lines, less the number", self.against([line.strip() for line, _ in pairs], self.output)

    def glossary(self) -> Iterator[Row]:
        """Each line gets its two rarest words that the training pairs link to a word of its reference."""
        if not self.options.train:
            return
        from lit_seq.translation.text.augmentation import Lexicon

        pairs = [(row.source, row.targets[0]) for corpus in self.data.corpora("train") for row in corpus][:50_000]
        lexicon, counts = Lexicon.measure(pairs), Counter(word for source, _ in pairs for word in WORD.findall(source))
        output, present = [], []
        for source, reference, plain in zip(self.sources, self.references, self.output, strict=True):
            links = [(source[slice(*i)], reference[slice(*j)]) for i, j in lexicon.links(source, reference)]
            terms = dict(sorted((link for link in links if " " not in link[0]), key=lambda link: counts[link[0]])[:2])
            output.append(self.translate([source], glossary=terms)[0] if terms else plain)
            present += [term.lower() in output[-1].lower() for term in terms.values()]
        yield "Glossary terms present", share(present)
        yield "With terms from the references", self.against(output, self.output)

    def handling(self) -> Iterator[Row]:
        """With `protect=False`, a pretrained model has its lines split into sentences, and nothing else."""
        alone = self.translate(self.sources, protect=False)
        ours, theirs = (sacrebleu.corpus_chrf(lines, [self.references]).score for lines in (self.output, alone))
        changed = sum(first != second for first, second in zip(self.output, alone, strict=True))
        result = f"{ours:.2f} chrF ({ours - theirs:+.2f}); {changed:,} of {len(alone):,} lines differ"
        yield "Against sentence splitting alone", result

    def quotes(self) -> Iterator[Row]:
        counts = [[count_quotes(line) for line in pair] for pair in zip(self.sources, self.output, strict=True)]
        if quoted := [source == output for source, output in counts if source]:
            yield "Lines with quotes that keep as many quotation marks", share(quoted)

    def catalogues(self) -> Iterator[Row]:
        """Messages with a format, as a `.po` file writes them. A source that `msgfmt` rejects is left out."""
        for file in self.options.catalogues:
            messages = read_messages(file, translated=self.options.source != "en")
            messages = [text for text, is_valid in zip(messages, accepted(messages, messages), strict=True) if is_valid]
            messages = random.Random(0).sample(messages, min(self.options.messages, len(messages)))
            output = self.translate(list(map(polib.escape, messages)))
            yield f"{file.stem}: accepted by `msgfmt -c`", share(accepted(messages, list(map(polib.unescape, output))))


def count_quotes(line: str) -> int:
    """Count the double quotation marks, and the single ones that are no apostrophes: twice those that open."""
    return len(QUOTE.findall(line)) + 2 * len(re.findall(r"(?<![\w.,!?])[‚‘'](?=\w.*[‘’'](?!\w))", line))


def read_messages(file: Path, translated: bool) -> list[str]:
    """Return the distinct messages of a `.mo` file that have a format: in English, or as `translated`.

    The file does not say which those are. A percent sign before a space is taken for prose, as in `50% of`.
    """
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["msgunfmt", file, "-o", f"{folder}/a.po"], check=True, capture_output=True)
        texts = {entry.msgstr if translated else entry.msgid for entry in polib.pofile(f"{folder}/a.po")}
    return sorted(text for text in texts if "%" in text and "% " not in text.replace("%%", ""))


def accepted(sources: list[str], translations: list[str]) -> list[bool]:
    """Return whether `msgfmt -c` takes each translation of a C format string."""
    lines = ['msgid ""', r'msgstr "Content-Type: text/plain; charset=UTF-8\n"', "", ""]
    for number, pair in enumerate(zip(sources, translations, strict=True)):
        lines += [
            "#, c-format",
            f'msgctxt "{number}"',
            *map('{} "{}"'.format, ("msgid", "msgstr"), map(polib.escape, pair)),
        ]
    command = ["msgfmt", "-c", "-o", "-", "-"]
    errors = subprocess.run(command, input="\n".join(lines).encode(), capture_output=True).stderr.decode()
    rejected = {(int(line) - 1) // 4 - 1 for line in re.findall(r"^<stdin>:(\d+):", errors, re.MULTILINE)}
    return [number not in rejected for number in range(len(sources))]


def split(line: str) -> list[str]:
    """Return the words with the space after them or, in a line without spaces, the characters."""
    return re.findall(r"\S+\s*" if " " in line else r"[A-Za-z\d]+|.", line)


def content(text: str) -> set[str]:
    return set(WORD.findall(text.lower())) - GRAMMAR


def share(facts: list[bool] | list[int]) -> str:
    return f"{sum(facts) / len(facts):.1%} of {len(facts):,}"


def main() -> None:
    """Print the table."""
    usual = ["plain", "sentences", "case", "spans", "markup", "tags", "numbers", "glossary"]
    rows: dict[str, Callable[[Benchmark], Iterator[Row]]] = {
        name: getattr(Benchmark, name) for name in [*usual, "handling", "quotes", "catalogues"]
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument(
        "test", help="a corpus, or - for the held-out part of --train", type=lambda name: None if name == "-" else name
    )
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--train", help="the training corpus, from which the glossary is made")
    parser.add_argument("--tags", type=Path, help="the labels of the test set's first lines")
    parser.add_argument("--references", help="the target side, if `test` is a file of the source side alone")
    parser.add_argument("--source-prefix", help="as for `translate`")
    parser.add_argument("--catalogues", type=Path, nargs="+", default=[], help="`.mo` files of the source language")
    parser.add_argument("--messages", type=int, default=500, help="the most to draw from each catalogue")
    parser.add_argument("--rows", nargs="+", choices=rows, default=usual)
    parser.add_argument("--lines", type=int, help="use only the first so many")
    parser.add_argument("--beam", type=int, default=5)
    options = parser.parse_args()
    benchmark = Benchmark(options)
    print("| Input | Result |\n| --- | --- |")
    for name in options.rows:
        for row in rows[name](benchmark):
            print("| {} | {} |".format(*row), flush=True)


if __name__ == "__main__":
    main()
