import re
import subprocess
import sys
from pydoc_data.topics import topics

import pytest

import lit_seq
from lit_seq.cli.main import run
from lit_seq.demo import python_manual, translation_pairs


def test_the_demo_trains_both_models_and_calls_its_text_generated(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("lit_seq.demo._SPLITS", {"test": 4, "valid": 4, "train": 200})
    run(["demo", "--seconds", "2", "--out", str(tmp_path)])
    shown = capsys.readouterr().out
    assert "generated" in next(line for line in shown.splitlines() if line.startswith("BLEU"))
    assert "lit-seq fit --config translation/tiny" in shown
    assert isinstance(lit_seq.load(tmp_path / "translator"), lit_seq.Translator)
    assert isinstance(lit_seq.load(tmp_path / "language-model"), lit_seq.LanguageModel)
    with pytest.raises(lit_seq.UserError, match="not empty"):
        run(["demo", "--out", str(tmp_path)])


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


@pytest.mark.parametrize(
    ("english", "german"),
    [
        # Gender and case
        (r"^The old man ", r"^Der alte Mann "),
        (r"^The small child ", r"^Das kleine Kind "),
        (r"^The tired aunt ", r"^Die müde Tante "),
        (r"sees the big dog\b", r"den großen Hund\b"),
        (r"visits the young cat\b", r"die junge Katze\b"),
        (r"(helps|follows) the woman", r"der Frau"),
        (r"(helps|follows) the hungry horse", r"dem hungrigen Pferd"),
        # Word order
        (r"^The king hears the bird\b", r"^Der König hört den Vogel\b"),
        (r"^Today the cow (sees|helps) ", r"^Heute (sieht|hilft) die Kuh "),
        (r" because the child helps ", r", weil das Kind .* hilft\.$"),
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
    code = "import sys, lit_seq.demo, lit_seq.data.download; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
