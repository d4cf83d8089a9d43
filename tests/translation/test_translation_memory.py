import csv
import json
import warnings
from pathlib import Path

import pytest

import lit_seq
from lit_seq.cli.main import run
from lit_seq.errors import UserError
from lit_seq.readers.corpus import open_pairs
from lit_seq.tokenization.source_features import Tagged
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.pipeline import TextTranslator
from lit_seq.translation.translation_memory import Memory
from tests.translation.test_pipeline import COUNTS, TOKENIZER, Engine, vocabulary, word_for_word

MODEL = TextTranslator(Engine(word_for_word), vocabulary(locales=("de", "en")))
XLIFF = '<xliff version="1.2"><file source-language="de" target-language="en"><body>{}</body></file></xliff>'
UNIT = '<trans-unit id="1"><source>{}</source><target state="{}">{}</target></trans-unit>'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, "utf-8")
    return name


def remembered(line, memory, model=MODEL, **options):
    (found,) = model.search([line], memory=memory, **options)
    return found["text"] if "origin" in found else None


@pytest.mark.parametrize(
    ("source", "target", "line", "expected"),
    [
        ("Ein Hund", 'a "hound"', "  Ein\xa0Hund ", '  a "hound" '),
        ("Straße über", "road", "Straße u\u0308ber", "road"),
        ("_Öffnen", "Op_en", "_Öffnen", "Op_en"),
        ("%1$s sieht %2$d", "%2$d is seen by %1$s", "%2$s sieht %1$d", "%1$d is seen by %2$s"),
        ("{0} und {1:n}", "{1} and {0}", "{3} und {0:n}", "{0} and {3}"),
        ("Hund %1.", "%1 dog.", "Hund %2.", "%2 dog."),
        ("[X3X] Hund [X9X]", "[X9X] dog [X3X]", "[X0X] Hund [X7X]", "[X7X] dog [X0X]"),
        ("Ein <b>Hund</b><br/>da", "<b>A</b><br/>dog", "Ein <g4>Hund</g4><x1/>da", "<g4>A</g4><x1/>dog"),
        ("Ein Hund.", "A hound.", "ein Hund.", None),
        ("2 Hunde", "2 dogs", "3 Hunde", None),
        ("Hund %2d", "dog %2d", "Hund %5d", None),
        ("{0} und {0}", "{0} and {0}", "{0} und {1}", None),
        ("%50 Hund", "50% dog", "%70 Hund", None),
        ("Hund <Datei>", "dog <file>", "Hund <Ordner>", None),
    ],
)
def test_an_exact_match_wins_whatever_its_placeholders_are_numbered(source, target, line, expected):
    assert remembered(line, [(source, target)]) == expected


def test_a_sentence_is_remembered_within_a_line_and_later_entries_win():
    memory = [write("a.tsv", "Ein Hund.\tOld.\nHaus {0}.\tOld {0}.\n"), write("b.csv", "en,de\nNew {1}.,Haus {1}.\n")]
    mixed, whole = MODEL.search(["Ein Hund. Die Katze.", "Ein Hund. Haus {0}."], memory=memory, nbest=2)
    assert (mixed["text"], "origin" in mixed) == ("Old. The cat.", False)
    assert [(found["text"], found["origin"]) for found in whole["nbest"]] == [("Old. New {0}.", "memory")] * 2


def test_every_form_of_corpus_is_a_memory_without_its_unreviewed_entries(capfd):
    write("tm/a.po", 'msgid "Hund"\nmsgstr "po"\n\n#, fuzzy\nmsgid "Katze"\nmsgstr "bad"\n')
    units = UNIT.format("Haus", "final", "xliff") + UNIT.format("Katze", "needs-review-translation", "bad")
    write("tm/b.xlf", XLIFF.format(units))
    write("tm/c.csv", "n,Satz,output,Status\n1,Straße,'- table,\n2,Katze,bad, Unreviewed\n")
    write("tm/d.de", "sieht\n")
    write("tm/d.en", "prefix\n")
    write("tm/e.tsv", "de\thsb\nKatze\tbad\nHund\tbad\n")
    with pytest.warns(match="e.tsv has de, hsb, so it is no memory for de → en"):
        found = MODEL.translate(["Hund", "Haus", "Straße", "sieht", "Katze"], memory="tm")
    assert found == ["po", "xliff", "- table", "prefix", "Cat"]
    assert "(skipped: 3 untranslated or not approved)" in capfd.readouterr().err
    assert remembered("sieht", ["[tm/d.de, tm/d.en]"]) == "prefix"
    with pytest.raises(UserError, match="cannot tell which two columns"):
        remembered("a", write("wide.csv", "text,question,answer\na b,c d,e f\n"))


def test_inline_codes_and_line_breaks_stay_where_the_translator_put_them():
    source = '<g id="9"><g id="1">Hund</g> sieht <x id="2"/>\nKatze</g>'
    target = '<g id="9"><x id="2"/> cat\nsees <g id="1">dog</g></g>'
    memory = Memory(write("a.xlf", XLIFF.format(UNIT.format(source, "translated", target))))
    assert remembered("<g5>Hund</g5> sieht {x6}<br/>Katze", memory) == "{x6} cat<br/>sees <g5>dog</g5>"
    assert remembered("Hund sieht Katze", memory) == "cat sees dog"


def test_a_model_of_several_languages_gets_the_entries_of_the_asked_direction():
    languages = {"en": {"sources": ["de"]}, "fr": {"sources": ["de"]}, "de": {"sources": ["en", "fr"]}}
    tagged = Vocabulary([Tagged(TOKENIZER, list(languages)), TOKENIZER], COUNTS.tolist(), 100, languages=languages)
    engine = Engine()
    engine.generate = lambda requests, search: Engine(lambda _: "model").generate(
        [request._replace(source=[5, 0]) for request in requests], search
    )
    model = TextTranslator(engine, tagged)
    memory = Memory([write("en.tsv", "de\ten\nGift\tpoison\nGeschenk\tGift\n"), write("fr.csv", "fr,de\nvenin,Gift\n")])
    with warnings.catch_warnings(action="ignore"):
        found = [remembered("Gift", memory, model, to=to) for to in ("en", "French", "de")]
    assert found == ["poison", "venin", "Geschenk"]
    unnamed = Memory(write("unnamed.tsv", "Gift\tpoison\n"))
    assert remembered("Gift", unnamed, model, to="en") == "poison"
    with pytest.raises(UserError, match="does not name its languages"):
        remembered("Gift", unnamed, model, to="fr")


@pytest.mark.parametrize("header", ["id,text", "text,note", "source,text,output"])
def test_a_table_that_was_written_and_corrected_is_a_memory_and_a_corpus(header, monkeypatch, capfd):
    monkeypatch.setattr("lit_seq.translation.translation_commands.load_model", lambda *_: MODEL)
    texts = ["- Ein Hund.", "Die Katze.", "Ein Haus."]
    rows = [",".join(text if name == "text" else "Some note" for name in header.split(",")) for text in texts]
    write("in.csv", "\n".join([header, *rows]))
    run(["translate", "model", "-i", "in.csv", "--column", "text", "--status", "-o", "out.csv"])
    first, second, third = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert {row["status"] for row in (first, second, third)} == {"unreviewed"}
    with Path("out.csv").open("w", newline="") as file:
        corrected = [first | {"status": "ok"}, second | {"output": "Puss.", "status": ""}, third]
        csv.writer(file).writerows([first.keys(), *(row.values() for row in corrected)])

    for sides in ((), ("de", "en")):
        (corpus,) = open_pairs("out.csv", *sides)
        assert [(row.source, *row.targets) for row in corpus] == list(
            zip(texts, ["- A dog.", "Puss.", ""], strict=True)
        )
    data = lit_seq.ParallelDataModule("out.csv", "out.csv", tokenizer=lit_seq.Words())
    assert "1 untranslated or not approved" in data.describe_training() and len(data.examples("valid")) == 2

    capfd.readouterr()
    run(["translate", "model", "-i", "in.csv", "--column", "text", "--memory", "out.csv", "--format", "jsonl"])
    printed = capfd.readouterr()
    assert [json.loads(line).get("origin") for line in printed.out.splitlines()] == ["memory", "memory", None]
    assert "gave 2 of 3 lines" in printed.err
    with pytest.raises(UserError, match="also an input"):
        run(["translate", "model", "-i", "in.csv", "--column", "text", "--memory", "out.csv", "-o", "out.csv"])


def test_a_table_without_a_status_is_read_if_one_column_can_be_its_source():
    assert remembered("Ein Hund", write("a.csv", "id,text,output,confidence\n7,Ein Hund,A hound,0.5\n")) == "A hound"


def test_two_languages_beside_a_status_need_no_names():
    (corpus,) = open_pairs(write("a.csv", "de,en,status,review\n- Hund,'- dog,,Low\nKatze,cat,unreviewed,\n"))
    assert [(row.source, *row.targets) for row in corpus] == [("- Hund", "- dog"), ("Katze", "")]
