"""The demo's text: its properties, and German that is known to be right."""

import re
import subprocess
import sys
from pydoc_data.topics import topics

import pytest

from lit_seq.demo.text import python_manual, translation_pairs
from lit_seq.errors import UserError


@pytest.fixture(scope="module")
def pairs() -> list[tuple[str, str]]:
    return translation_pairs(20_000)


def test_pairs_are_distinct_short_sentences(pairs: list[tuple[str, str]]) -> None:
    assert len({english for english, _ in pairs}) == len(pairs) == 20_000
    sentence = re.compile(r"[A-ZÄÖÜ]\w*(,? \w+){1,24}\.")
    assert all(sentence.fullmatch(side) for pair in pairs for side in pair)


def test_the_seed_alone_decides_the_pairs(pairs: list[tuple[str, str]]) -> None:
    assert translation_pairs(50) == pairs[:50] != translation_pairs(50, seed=1)


def test_an_english_sentence_has_one_translation(pairs: list[tuple[str, str]]) -> None:
    first, second = dict(pairs), dict(translation_pairs(10_000, seed=1))
    shared = first.keys() & second.keys()
    assert len(shared) > 20
    assert all(first[english] == second[english] for english in shared)


def test_a_negative_count_is_refused() -> None:
    with pytest.raises(UserError, match="count"):
        translation_pairs(-1)


@pytest.mark.parametrize(
    ("english", "german"),
    [
        # Gender and adjective endings in the nominative
        (r"^The old man ", r"^Der alte Mann "),
        (r"^A small (child|girl) ", r"^Ein kleines (Kind|Mädchen) "),
        (r"^An old (man|king) ", r"^Ein alter (Mann|König) "),
        (r"^(My|Our) tired (sister|aunt) ", r"^(Meine|Unsere) müde (Schwester|Tante) "),
        (r"^These young ", r"^Diese jungen "),
        (r"^This child ", r"^Dieses Kind "),
        # Accusative, dative and weak nouns
        (r"feeds? the dog\b", r"den Hund\b"),
        (r"reads? a new book", r"ein neues Buch"),
        (r"carr\w+ a \w+ chair", r"einen \w+en Stuhl"),
        (r"(help|thank|follow)s? the woman", r"der Frau"),
        (r"(help|thank|follow)s? the children", r"den Kindern"),
        (r"(help|thank|follow)s? a \w+ (man|child)\b", r"einem \w+en (Mann|Kind)\b"),
        (r"visits? the boy\b", r"den Jungen"),
        (r"(give|show)s? the student (\w+ ){1,2}(letter|ball|chair|key)\b", r"dem Studenten \w+en "),
        (r" in the garden\b", r" im Garten\b"),
        (r" behind the hotels", r" hinter den Hotels\b"),
        (r" beside this church\b", r" neben dieser Kirche\b"),
        # Agreement
        (r"^I read ", r"^Ich lese "),
        (r"^I feed ", r"^Ich füttere "),
        (r"^I can ", r"^Ich kann "),
        (r"^She sees ", r"^Sie sieht "),
        (r"^They help ", r"^Sie helfen "),
        (r"^The women sleep", r"^Die Frauen schlafen"),
        # Word order
        (r"^Today he (sees|helps) ", r"^Heute (sieht|hilft) er "),
        (r"^(We|They) must (buy|carry)( \w+){2,3}\.", r"^(Wir|Sie) müssen .* (kaufen|tragen)\.$"),
        (r" because she helps ", r", weil sie .* hilft\.$"),
        (r" (if|while) we can \w+ ", r", (wenn|während) wir .*n können\.$"),
        (r"^Although .* reads .*, we ", r"^Obwohl .* liest, \w+n wir\b"),
    ],
)
def test_known_german(pairs: list[tuple[str, str]], english: str, german: str) -> None:
    pattern = re.compile(english)
    translations = [translation for sentence, translation in pairs if pattern.search(sentence)]
    assert translations
    assert [translation for translation in translations if not re.search(german, translation)] == []


def test_the_manual_has_every_paragraph_once() -> None:
    def paragraphs(text: str) -> list[str]:
        return [" ".join(words) for part in re.split(r"\n\s*\n", text) if (words := part.split())]

    lines = python_manual()
    assert not any("\n" in line for line in lines)
    assert sorted(paragraphs("\n".join(lines))) == sorted(set(paragraphs("\n\n".join(topics.values()))))


def test_the_text_tools_do_not_import_torch() -> None:
    code = "import sys, lit_seq.demo.text, lit_seq.corpora.download; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
