"""Placeholders, a line's edges, quotation marks and terms, against a scripted model."""

import random
import re
import warnings

import pytest

import lit_seq
from lit_seq.cli.main import run
from lit_seq.translation.pipeline import Pipeline
from lit_seq.translation.text.glossary import Glossary
from lit_seq.translation.text.spans import find_markup
from tests.translation.test_pipeline import Engine, random_scores, translate, vocabulary, word_for_word

LISTED = r"""
%.*s %m %<PRIu64> %*s %lo %r %hhu %L1 %1 %n %NAME% %-10.3lf %'d %2$*1$d %#08x %(a.b)s %@ %1!s! $1 #1 $NAME $(CC) {:s}
{0!r:>{w}} %{x} [X14X] example.org bbc.co.uk/news name.txt C:\neu\name.txt \\host\new %APPDATA%\notes --force
--out=a.txt -f /usr/bin ~/notes snake_case __init__ https://a.example/%C3%A4 me@b.example
"""
PROTECTED = LISTED.split()
PROTECTED += [r"C:\Program Files\new", "% d", "<a title='a>b'>", '<a title="<b>">', "<!-- a > b -->", "<![CDATA[a>b]]>"]
PROSE = (
    "50% of|50 % der|100% sure|20%ig|5%-a|le % d'eau|$25|$5|$1.50|$1 million|R&D|z.B.|e.g.|and/or|Ein- und -gang|a - b"
)
GERMAN = vocabulary(locales=("de", "en"), copies_marks=True)


def letters_only(source):
    """A model that drops all signs, as one does that has never seen them."""
    return word_for_word(re.sub(r"[^\w\s.,:\x01-\x06]|_", "", source))


@pytest.mark.parametrize("span", PROTECTED)
def test_a_placeholder_is_found_whole_and_carried_over(span):
    assert [found.text for found in find_markup(f"Ein Hund ({span}), und {span}.")] == [span] * 2
    for of in (GERMAN, vocabulary()):
        assert translate(f"Ein Hund sieht {span} Katze.", letters_only, of=of) == f"A dog sees {span} cat."


@pytest.mark.parametrize("text", PROSE.split("|"))
def test_prose_is_no_placeholder(text):
    assert find_markup(f"So {text} it is.") == []


@pytest.mark.parametrize(
    ("first", "second"), [("%s", "%d%%"), ("%s%s", "%ld"), ("{:s}", "{:d}"), ("%.*s", "%<PRIu64>"), ("%04X", "%06.3f")]
)
def test_arguments_without_a_number_keep_their_order(first, second):
    line = f"Ein {first} sieht {second} Katze."
    assert translate(line, lambda _: "A \x02 cat sees \x01.", of=GERMAN) == f"A {first} cat sees {second}."


def test_numbered_arguments_may_move_and_a_format_stays_valid():
    assert translate("%1$s sieht %2$d.", lambda _: "\x02 sees \x01.", of=GERMAN) == "%2$d sees %1$s."
    assert translate("Ein %d Prozent.", lambda _: "A \x01 %.", of=GERMAN) == "A %d %%."
    output = translate('Ein <a href="%s">Hund</a> sieht %d.', lambda _: "\x01 sees a dog.", of=GERMAN)
    assert re.findall("%.|</a>", output) == ["%s", "</a>", "%d"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (r"Ein Hund:\nhttps://example.org/a", r"A dog:\nhttps://example.org/a"),
        (r"Ein Haus ID:\nDie 0%o", r"A house ID:\nThe 0%o"),
        (r"\tEin \"Hund\"\n", r"\tA \"dog\"\n"),
        ('- "%s" 2.500', '- "%s" 2.500'),
        ("Hund: ", "Dog: "),
        ("Ein Hund\r\n", "A dog"),
        ("Hund:\tEin Haus", "Dog:\tA house"),
        *((f"{edge}Ein Hund\xa0", f"{edge}A dog\xa0") for edge in ("  ", "\t", "- ", "* ", "• ", "## ", " > 12. ")),
        ("Ein&nbsp;Hund\xa0sieht die Kat\xadze&#160;Ha&shy;us.", "A dog sees the cat house."),
        ("<td>&nbsp;</td><td title='a\xa0b'>Hund</td>", "<td>&nbsp;</td><td title='a\xa0b'>Dog</td>"),
        ("Ein _Haus", "A _house"),
        ("&Katze", "&Cat"),
        ("Ka&tze…", "Ca&t…"),
    ],
)
def test_edges_spaces_and_accelerators(line, expected):
    assert translate(line, letters_only, of=GERMAN) == expected


def test_the_model_reads_no_accelerator_but_a_date_and_other_ampersands():
    read = []
    unchanged = ["Ein R&D sieht.", "Hund & Katze.", "Die _init sieht.", "3. Mai ist heute."]
    for line in ("Ein _Haus", "&Ein Haus", *unchanged):
        translate(line, lambda source: read.append(source) or source, of=GERMAN)
    assert read == ["Ein Haus.", "Ein Haus.", *unchanged]
    assert translate("&Open…", lambda _: "打开。", random_scores).startswith("打开(&O)")


@pytest.mark.parametrize(
    ("line", "model", "expected"),
    [
        ("„Ein Hund sieht. Die Katze sieht. Ein Haus.“", letters_only, "“A dog sees. The cat sees. A house.”"),
        ("Ein „Hund“ sieht »die Katze«.", letters_only, "A “dog” sees “the cat”."),
        ("„Ein ‚Hund‘ sieht“, sieht die Katze.", letters_only, "“A ‘dog’ sees”, sees the cat."),
        ("Ein « Hund » sieht.", letters_only, "A “dog” sees."),
        ("Ein Hund sieht: „Die Katze.", letters_only, "A dog sees: “the cat."),
        ("Ein „Hund“ sieht.", lambda _: 'A dog" sees.', "A “dog” sees."),
        ("„Ein Hund. Ein Haus.“", lambda text: re.sub("[„“]", '"', word_for_word(text)), '"a dog. A house."'),
        ('"Ein Hund," sieht die Katze.', lambda _: "« A dog, sees the cat.", "“A dog”, sees the cat."),
        ("Ein „Hund“ sieht.", lambda _: 'A "dog" sees.', 'A "dog" sees.'),
        ("Ein „Hund“ sieht.", lambda _: "A 'dog' sees the cats' house.", "A 'dog' sees the cats' house."),
        ("Ein „Hund“ sieht.", lambda _: "Voix d’« un chien ».", "Voix d’« un chien »."),
        ("Ein Hund sieht's.", lambda _: 'A "dog" sees.', 'A "dog" sees.'),
    ],
)
def test_a_translation_has_as_many_quotes_and_keeps_its_own_if_they_are_right(line, model, expected):
    assert translate(line, model, of=GERMAN) == expected


def test_quotes_are_put_back_as_the_target_writes_them():
    for target, expected in (("de", "A „dog“."), ("fr", "A «\xa0dog\xa0»."), ("", 'A "dog".')):
        assert translate("Ein 「Hund」.", letters_only, of=vocabulary(locales=("ja", target))) == expected


def test_a_glossarys_header_decides_by_the_direction(tmp_path):
    (file := tmp_path / "terms.tsv").write_text("id\tde\ten\n1\tHund\thound\n")
    assert translate("Ein Hund 1.", of=GERMAN, glossary=file) == "A hound 1."
    assert translate("Ein hound.", of=vocabulary(locales=("en", "de")), glossary=file) == "A Hund."


def test_the_command_reads_a_glossary_by_the_direction(tmp_path, monkeypatch, capsys):
    model = lit_seq.translation.pipeline.TextTranslator(Engine(word_for_word), vocabulary(locales=("en", "de")))
    monkeypatch.setattr("lit_seq.translation.translation_commands.load_model", lambda *_: model)
    (tmp_path / "terms.tsv").write_text("de\ten\nHund\thound\n")
    (tmp_path / "in.txt").write_text("hound\n")
    run(["translate", "model", "-i", str(tmp_path / "in.txt"), "--glossary", str(tmp_path / "terms.tsv")])
    assert capsys.readouterr().out == "Hund\n"


def test_a_term_may_hold_a_placeholder_but_is_no_part_of_a_word_or_of_a_span():
    for of in (GERMAN, vocabulary()):
        assert translate("Ein Hund sieht %d Katzen.", of=of, glossary={"%d Katzen": "%d toms"}) == "A dog sees %d toms."
    glossary = Glossary({"ie": "he", "dog": "Hund", "eau": "water"})
    for line, count in {"ie' tö ie'pa": 0, "ie tö 'ie'": 2, "dog's l'eau": 2, "{dog} dog.org": 0, r"a\ndog": 1}.items():
        assert len(glossary.find(line, find_markup(line))) == count, line


def test_two_terms_may_have_one_translation():
    def scores(pairs):
        """The model reads the second term inline, and writes only that one."""
        for source, target in pairs:
            text = GERMAN.source.decode(source)
            words = [GERMAN.target.decode(target[: count + 1]).split() for count in range(len(target))]
            yield [-5.0 * ({2: "Hund", 5: "pet"}.get(len(begun), "") not in text) for begun in words]

    terms = {"Hund": "pet", "Quirl": "pet"}
    assert translate("Ein Hund und ein Quirl", lambda _: "A dog and a pet", scores, GERMAN, glossary=terms) == (
        "A pet and a pet"
    )


def random_line(rng):
    """Return a line's start, its text, its end, and the protected spans in it."""
    spans = rng.sample([*PROTECTED, "4711", "NL812345678B01", "030 1234 5678", "😀"], rng.randint(0, 4))
    words = rng.choices(["Ein", "Hund", "sieht,", "KATZE.", "猫。", "كلب", "„Haus", "Haus“", "R&D", "it's", "(a)"], k=5)
    for span in spans:
        words.insert(rng.randint(1, len(words)), f"{span} und")
    return (
        rng.choice(["", " ", "\t", "- ", "  * ", "## "]),
        "Hund " + " ".join(words),
        rng.choice(["", " ", "\t"]),
        spans,
    )


@pytest.mark.parametrize("is_taught", [False, True])
def test_any_line_keeps_its_spans_and_its_edges_whatever_the_model_does(is_taught):
    rng = random.Random(0)
    of = vocabulary(locales=("de", "en"), copies_marks=is_taught)
    models = [letters_only, lambda text: f"{text} {text}", lambda text: " ".join(text.split()[::-1]), lambda _: "Cat"]
    for _ in range(60):
        start, text, end, spans = random_line(rng)
        output = translate(start + text + end, rng.choice(models), random_scores, of)
        assert (
            output.startswith(start) and output.endswith(end) and output == start + output[len(start) :].strip() + end
        )
        assert [output.count(span) for span in spans] == [text.count(span) for span in spans], (text, output)


@pytest.mark.parametrize("is_taught", [False, True])
def test_a_model_that_returns_its_input_returns_any_line(is_taught):
    rng = random.Random(1)
    pipeline = Pipeline(Engine(), vocabulary(20, locales=("de", "de"), copies_marks=is_taught))
    lines = ["".join(random_line(rng)[:3]) for _ in range(50)]
    lines += ["".join(rng.choices("aB  .,。!\t猫<>/%s{}12$-_&\\n\"„'😀\xa0\xad", k=30)) for _ in range(100)]
    with warnings.catch_warnings(action="ignore"):
        translations = pipeline.translate(lines, lit_seq.Search())
    for line, translation in zip(lines, translations, strict=True):
        plain = str.maketrans({"\xa0": " ", "\xad": ""})
        assert translation["text"].translate(plain) == line.translate(plain)
