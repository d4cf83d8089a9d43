"""Toy text under the names of the files that the manual reads. English is a word-for-word translation of German."""

import json
import random
from pathlib import Path

GERMAN = ["ein", "roter", "hund", "spielt", "mit", "zwei", "kinder", "lachen"]
ENGLISH = ["a", "red", "dog", "plays", "with", "two", "children", "laugh"]
VERBS = ["walk", "jump", "talk", "pull", "lump", "mull", "pump", "stalk", "balk", "hum", "lull", "pat"]


def parallel(count, seed=0):
    """Return German sentences, and their English translations."""
    rng = random.Random(seed)
    rows = [rng.sample(range(len(GERMAN)), rng.randint(4, 6)) for _ in range(count)]
    german = [_sentence(GERMAN, row) for row in rows]
    english = [_sentence(ENGLISH, row) for row in rows]
    return german, english


def _sentence(words, row):
    return " ".join(words[index] for index in row).capitalize() + "."


def plain_lines(count, seed=0):
    """Return English lines in lower case, without punctuation."""
    return [line.lower().rstrip(".") for line in parallel(count, seed)[1]]


def table(*columns):
    """Return the lines of a TSV file."""
    return ["\t".join(row) for row in zip(*columns, strict=True)]


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def read(name):
    return Path(name).read_text("utf-8").splitlines()


def write_pairs(prefix, count, seed=0):
    german, english = parallel(count, seed)
    write(f"{prefix}.de", german)
    write(f"{prefix}.en", english)


def write_common():
    """Write the files that several pages read into the working folder."""
    for prefix in ("corpus/train", "data/multi30k/train"):
        write_pairs(prefix, 40)
    for prefix in ("corpus/val", "data/multi30k/val", "valid"):
        write_pairs(prefix, 2, seed=1)
    for prefix in ("corpus/test", "data/multi30k/test_2016_flickr", "test"):
        write_pairs(prefix, 3, seed=2)
    text = plain_lines(100)
    write("text.txt", text)
    write("train.txt", text)
    write("valid.txt", plain_lines(3, seed=1))
    write("test.txt", plain_lines(3, seed=2))
    write("sentences.txt", plain_lines(3, seed=3))
    write("labels.tsv", table(text, ["yes" if "dog" in line else "no" for line in text]))


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
