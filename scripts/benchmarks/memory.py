"""The CPU time that a translation memory of 10,000 and of 100,000 entries takes to load, in each format.

python scripts/benchmarks/memory.py runs/de-en data/multi30k/train de en
"""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path
from xml.sax.saxutils import escape

import lit_seq
from lit_seq.readers.corpus import open_pairs
from lit_seq.tokenization.tokenizers import Direction
from lit_seq.translation.translation_memory import Memory

LAYOUTS = {  # the start of a file, an entry, the end, and how a text is quoted
    "tsv": ("{s}\t{t}\n", "{0}\t{1}\n", "", lambda text: " ".join(text.replace('"', "").split())),
    "tmx": (
        '<tmx version="1.4"><body>\n',
        '<tu><tuv xml:lang="{s}"><seg>{0}</seg></tuv><tuv xml:lang="{t}"><seg>{1}</seg></tuv></tu>\n',
        "</body></tmx>",
        escape,
    ),
    "xlf": (
        '<xliff version="1.2"><file source-language="{s}" target-language="{t}"><body>\n',
        '<trans-unit id="1"><source>{0}</source><target state="final">{1}</target></trans-unit>\n',
        "</body></file></xliff>",
        escape,
    ),
    "po": (
        'msgid ""\nmsgstr "Language: {t}\\nX-Source-Language: {s}\\n"\n\n',
        "msgid {0}\nmsgstr {1}\n\n",
        "",
        lambda text: json.dumps(text, ensure_ascii=False),
    ),
}


def main(model: str, corpus: str, source: str, target: str) -> None:
    """Number the corpus's pairs to make them distinct, give a fifth a placeholder, and load them."""
    vocabulary = lit_seq.load(model).vocabulary
    rows = itertools.islice(itertools.cycle(open_pairs(corpus, source, target)[0]), 100_000)
    pairs = [
        [f"{text} {n if n % 5 else f'{{0}} {n}'}" for text in (row.source, row.targets[0])]
        for n, row in enumerate(rows)
    ]
    with tempfile.TemporaryDirectory() as folder:
        for (name, (start, entry, end, quote)), size in itertools.product(LAYOUTS.items(), (10_000, 100_000)):
            entries = (entry.format(*map(quote, pair), s=source, t=target) for pair in pairs[:size])
            file = Path(folder, f"memory.{name}")
            file.write_text(start.format(s=source, t=target) + "".join(entries) + end, "utf-8")
            started = time.process_time()
            Memory(file).entries(vocabulary, Direction())
            print(f"{name:4}{size:8,} entries {time.process_time() - started:5.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
