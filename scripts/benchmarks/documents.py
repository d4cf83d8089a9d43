"""Time `translate-file`: against `translate` on a PO file's messages, and each format at ten times its size.

    python scripts/benchmarks/documents.py runs/de-en data/multi30k/test_2016_flickr.de

The first is the CPU time of each command once the model is loaded, the best of `--repeats` in turn. The second needs no
model: it reads a file, changes every line and writes it. Its memory is the growth of a new process's peak.
"""

import argparse
import html
import io
import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from unittest import mock

import docx
import openpyxl

import lit_seq
from lit_seq.documents import translate_file
from lit_seq.documents.document import Settings
from lit_seq.documents.translation_job import Job
from lit_seq.translation.translation_commands import translate

TIMING = "00:00:01,000 --> 00:00:02,000"
LAYOUTS = {  # what comes first, what each line becomes, and what comes last
    ".po": ("", '#: a.c:1\nmsgid {json}\nmsgstr ""\n\n', ""),
    ".xlf": ("<xliff><file>", "<trans-unit><source>{html} <g>a</g></source></trans-unit>\n", "</file></xliff>"),
    ".srt": ("", f"1\n{TIMING}\n{{line}}\n\n", ""),
    ".vtt": ("WEBVTT\n\n", f"{TIMING.replace(',', '.')}\n{{html}}\n\n", ""),
    ".html": ("", "<p>{html} <b>a</b></p>\n", ""),
    ".md": ("", "{line} **a**\n\n", ""),
    ".json": ("[", "{json},\n", "1]"),
    ".csv": ("text\n", '"{html}"\n', ""),
    ".txt": ("", "{line}\n", ""),
}
SUFFIXES = [*LAYOUTS, ".docx", ".xlsx"]


def content(suffix: str, lines: list[str]) -> bytes:
    if suffix in LAYOUTS:
        first, each, last = LAYOUTS[suffix]
        body = (
            each.format(line=line, html=html.escape(line), json=json.dumps(line, ensure_ascii=False)) for line in lines
        )
        return "".join([first, *body, last]).encode()
    if suffix == ".docx":
        office = docx.Document()
        end = office.add_paragraph()
        for line in lines:
            end.insert_paragraph_before(line).add_run(" a").bold = True
    else:
        office = openpyxl.Workbook()
        for line in ["text", *lines]:
            office.active.append([line])
    office.save(file := io.BytesIO())
    return file.getvalue()


def cpu_seconds(function, *arguments, **options) -> float:
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def rewrite(suffix: str, data: bytes) -> None:
    job = Job(f"a{suffix}", data, Settings("de", "en"))
    job.write([{"text": f"A {line}"} for line in job.lines])


def cost(suffix: str, warm_up: bytes, data: bytes) -> tuple[float, float]:
    rewrite(suffix, warm_up)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = cpu_seconds(rewrite, suffix, data)
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def scaling(lines: list[str]) -> None:
    files = {suffix: [content(suffix, part) for part in (lines[:3], lines, lines * 10)] for suffix in SUFFIXES}
    print(f"Seconds and MB for {len(lines):,} lines, and for ten times as many")
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        for suffix, (warm_up, *sizes) in files.items():
            small, large = (pool.apply(cost, (suffix, warm_up, data)) for data in sizes)
            print(f"{suffix:<6} {small[0]:.2f} {large[0]:.2f} s    {small[1]:.0f} {large[1]:.0f} MB")


def against_translate(path: str, lines: list[str], repeats: int) -> None:
    model = lit_seq.load(path)
    model.translate(lines[:10])
    seconds = {"translate": [], "translate-file": []}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("lit_seq.documents.translate_file.load_model", return_value=model),
        mock.patch("lit_seq.translation.translation_commands.load_model", return_value=model),
    ):
        for suffix in (".txt", ".po"):
            Path(folder, f"a{suffix}").write_bytes(content(suffix, lines))
        for _ in range(repeats):
            seconds["translate"].append(cpu_seconds(translate, [path], f"{folder}/a.txt", f"{folder}/b.txt"))
            files = {"path": f"{folder}/a.po", "out": f"{folder}/b.po"}
            seconds["translate-file"].append(cpu_seconds(translate_file.command, path, **files))
    for command, times in seconds.items():
        print(f"{command:<15} {len(lines) / min(times):.0f} lines/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", choices=["speed", "scaling"])
    given = parser.parse_args()
    distinct = list(dict.fromkeys(given.text.read_text("utf-8").splitlines()))
    if given.only != "speed":
        scaling(distinct)
    if given.only != "scaling":
        against_translate(given.model, distinct, given.repeats)
