"""The guarantees, against an engine that writes whatever a test tells it to."""

import dataclasses
import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lit_seq
from lit_seq.decoding.options import Hypothesis
from lit_seq.errors import UserError
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.pipeline import Pipeline, TextOptions
from lit_seq.translation.text.corpus_stats import CorpusStats

TEXT = ["Ein Hund sieht die Katze.", "Die Katze sieht ein Haus auf der Straße.", "Sieht ein Hund die Katze?"]
WORDS = dict(zip("ein hund sieht die katze haus".split(), "a dog sees the cat house".split(), strict=True))  # noqa: SIM905
PROSE = CorpusStats(translates=True, follows_case=True, capitalizes=True, follows_ending=True, stop=".", endings="?")
SPANS = ["%s", "%1$d", "{name}", "{{x}}", "${y}", "{ $z }", "&amp;", "<br/>", "https://a.example/b?c=1", "me@b.example"]
SPANS += ["👩‍👩‍👧", "🇳🇬", "4711", "12.03.2021", "{n, plural, one {# Hund} other {# Hunde}}"]
TOKENIZER = lit_seq.SentencePiece(340)
TOKENIZER.fit([*TEXT, "A dog sees the cat.", "The cat sees a house."] * 20)
COUNTS = np.bincount(np.concatenate(TOKENIZER.encode(["A dog sees the cat, a house."])), minlength=len(TOKENIZER))


def vocabulary(longest=100, locales=None, **habits):
    facts = dataclasses.asdict(dataclasses.replace(PROSE, **habits))
    languages = {locales[1] or "target": {"sources": [locales[0] or "source"]}} if locales else None
    return Vocabulary([TOKENIZER], COUNTS.tolist(), longest, habits=facts, languages=languages)


def word_for_word(source):
    text = re.sub(r"[^\W\d]+", lambda word: WORDS.get(word[0].lower(), word[0]), source)
    return text[:1].upper() + text[1:]


def dictionary_scores(pairs):
    """A token is likely if the source, word for word, has the word that it is a part of."""
    for source, target in pairs:
        known = word_for_word(TOKENIZER.decode(source)).lower()
        words = re.findall(r"\w+|\S", TOKENIZER.decode(target).lower()) * 2
        begun = [len(re.findall(r"\w+|\S", TOKENIZER.decode(target[: n + 1]))) for n in range(len(target))]
        is_space = [TOKENIZER.tokens[index] == "▁" for index in target]
        yield [
            -5.0 * (words[n - 1 + space] not in re.findall(r"\w+|\S", known))
            for n, space in zip(begun, is_space, strict=True)
        ]


def random_scores(pairs):
    return [-np.random.default_rng(source).exponential(3, len(target)) for source, target in pairs]


class Engine:
    """Writes what `model` makes of a source's text, and scores by `scores`."""

    can_sample = False

    def __init__(self, model=str, scores=random_scores):
        self.model, self.scores = model, scores

    def generate(self, requests, search):
        texts = [self.model(TOKENIZER.decode(request.source[:-1])) for request in requests]
        return [[Hypothesis(ids, 0.0)] for ids in TOKENIZER.encode(texts)]

    def score(self, pairs):
        return [np.array([[*line, 0.0]]) for line in self.scores([(source[:-1], target) for source, target in pairs])]


def translate(line, model=word_for_word, scores=dictionary_scores, of=None, **options):
    pipeline = Pipeline(Engine(model, scores), of or vocabulary(), TextOptions(**options))
    return pipeline.translate([line], lit_seq.Search())[0]["text"]


def sources(line, of=None, **options):
    return [segment.source for segment in Pipeline(Engine(), of or vocabulary(), TextOptions(**options)).split(line)]


@st.composite
def marked_up(draw):
    """A line with distinct spans, and tags that are paired and nested, also across sentences."""
    pieces = draw(st.lists(st.sampled_from(["Ein", "Hund", "sieht,", "Katze.", "猫。", "كلب"]), min_size=1, max_size=8))
    spans = draw(st.lists(st.sampled_from(SPANS), unique=True, max_size=8))
    for span in spans:
        pieces.insert(draw(st.integers(0, len(pieces))), span)
    tags = draw(st.lists(st.sampled_from("biup"), unique=True))
    for tag in tags:
        start = draw(st.integers(0, len(pieces) - 1))
        end = draw(st.integers(start + 1, len(pieces)))
        pieces[start:end] = [f"<{tag}>{' '.join(pieces[start:end])}</{tag}>"]
    return " ".join(pieces), spans + [f"<{slash}{tag}>" for tag in tags for slash in ("", "/")]


def parents(line):
    opened, found = [], {}
    for slash, name in re.findall(r"<(/?)(\w)>", line):
        if slash:
            assert opened.pop() == name
        else:
            found[name] = tuple(opened)
            opened.append(name)
    return found


NONSENSE = st.lists(
    st.sampled_from(["dog", "cat", ".", "狗", "7", "\x01", "\x02", "\x0e", "%d", "</b>", *SPANS[:3]]), min_size=1
)


@settings(max_examples=200)
@given(marked_up(), NONSENSE, st.booleans(), st.sampled_from([str, str.upper]))
def test_spans_and_terms_come_out_once_and_tags_nested_whatever_the_model_writes(marked, nonsense, is_taught, case):
    line, spans = marked
    line = line.replace("Ein", case("Ein")).replace("sieht", case("sieht"))
    of = vocabulary(copies_marks=is_taught)
    output = translate(line, lambda _: " ".join(nonsense), random_scores, of, glossary={"Katze": "tom kitten"})
    assert [output.count(span) for span in spans] == [1] * len(spans)
    assert output.lower().count("tom kitten") == line.count("Katze")
    assert parents(output) == parents(line)
    assert not re.search("[\x00-\x1f]|%d", output)


@given(st.text("aB .,。！\t猫<>/%s{}1\\n😀\x01\u0301", max_size=60), st.integers(1, 30), st.booleans())
def test_parts_hold_the_whole_of_any_line_and_can_be_restored(line, longest, is_taught):
    of = vocabulary(longest, copies_marks=is_taught)
    with warnings.catch_warnings(action="ignore"):
        parts = Pipeline(Engine(), of).split(line)
        output = translate(line, str, random_scores, of)
    if parts:
        assert "".join("".join(line[slice(*part.range)] for part in parts).split()) == "".join(line.split())
        assert [output.count(char) for char in "猫😀1"] == [line.count(char) for char in "猫😀1"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Ein Hund sieht.  Die Katze sieht!", "A dog sees.  The cat sees!"),
        ("ein hund sieht die katze", "a dog sees the cat"),
        ("EIN HUND SIEHT %s", "A DOG SEES %s"),
        ("Ein <b>Hund</b> sieht <i>die Katze</i>. 😀", "A <b>dog</b> sees <i>the cat</i>. 😀"),
        ("<h1>Ein Hund</h1><p>Die Katze sieht {x}.</p>", "<h1>A dog</h1><p>The cat sees {x}.</p>"),
        ("Ein Hund:\\nDie %d Katze…", "A dog:\\nThe %d cat…"),
        ("Ein Hund<br>sieht die Katze\\nund ein Haus.", "A dog<br>sees the cat\\nund a house."),
        ("Ein Hund sieht (https://a.example/b_(c)).", "A dog sees (https://a.example/b_(c))."),
        *((line, line) for line in ("%s", " 42 ", "---", "<br/> {a}: 😀", "https://a.example")),
    ],
)
@pytest.mark.parametrize("is_taught", [False, True])
def test_a_translation_is_written_as_its_source_was(line, expected, is_taught):
    assert translate(line, of=vocabulary(copies_marks=is_taught)) == expected


def test_the_model_reads_sentences_like_those_it_was_trained_on():
    assert sources("EIN HUND SIEHT DIE STRASSE") == ["Ein Hund sieht die Straße."]
    assert sources("ein <b>hund</b> 😀 sieht! sieht die katze?") == ["Ein Hund sieht.", "Sieht die Katze?"]
    assert sources("Ein HUND sieht die BBC.") == ["Ein Hund sieht die BBC."]
    assert sources("Ein Hund Sieht Die Katze") == ["Ein Hund sieht die Katze."]
    assert sources("Ein HUND sieht.", case="keep") == ["Ein HUND sieht."]
    assert sources("EIN HUND.", vocabulary(follows_case=False), case="truecase") == ["Ein Hund."]
    assert sources("Ein Hund. Die Katze.", sentences="keep") == ["Ein Hund. Die Katze."]
    assert sources("Ein Hund. Die Katze.", vocabulary(several_sentences=True)) == ["Ein Hund. Die Katze."]
    assert sources("Am 3. Mai sieht Dr. Hund.", vocabulary(language="de")) == ["Am 3. Mai sieht Dr. Hund."]
    assert sources("Ein <b>Hund</b> %s.", protect=False) == ["Ein <b>Hund</b> %s."]
    assert sources("Ein Hund<br>sieht<br>Die Katze.") == ["Ein Hund sieht.", "Die Katze."]
    assert sources("猫看DNA") == ["猫看DNA。"]
    taught = vocabulary(copies_marks=True)
    assert sources("%s sieht 4711 Quirle.", taught, glossary={"quirle": "whisks", "sieht": "spots"}) == [
        "\x01 sieht 4711 \x0e whisks\x0f."
    ]


@pytest.mark.parametrize("language", ["de", "en", "ru"])
@pytest.mark.parametrize("span", ["%s", "{a}", "{ab}", "$NAME"])
def test_a_span_ends_or_starts_a_sentence_as_a_word_would(language, span):
    for line in (f"Ein Hund sieht {span}. Die Katze.", f"Ein Hund. {span} sieht.", f"ein hund {span}. die katze."):
        assert len(sources(line, vocabulary(language=language))) == 2


def test_tags_follow_their_words_and_printf_arguments_keep_their_turn():
    def reordered(_):
        return "The cat \x02 sees a dog \x01."

    line = "Ein <b>Hund</b> %s sieht die <i>Katze</i> %d."
    assert translate(line, reordered, of=vocabulary(copies_marks=True)) == "The <i>cat</i> %s sees a <b>dog</b> %d."


def test_sentences_are_joined_as_the_target_script_does():
    assert translate("Ein Hund. <b>Die Katze!</b> Ein Haus", lambda _: "猫。", random_scores) == "猫。<b>猫！</b>猫"
    assert translate("猫。猫。", lambda _: "Cat.") == "Cat. Cat."


def test_a_number_may_be_written_as_the_target_does_but_not_changed():
    assert translate("Ein Hund sieht 1.000,5.", lambda _: "A dog sees 1,000.5.") == "A dog sees 1,000.5."
    assert translate("Ein Hund sieht 3,5.", lambda text: word_for_word(text).replace(",", "")) == "A dog sees 3,5."


def test_a_translation_that_runs_away_gets_its_spans_without_being_aligned():
    asked = []

    def scores(pairs):
        asked.append(len(pairs))
        return random_scores(pairs)

    for repeats in (1, 20):
        assert "4711" in translate("Ein Hund sieht 4711.", lambda _, repeats=repeats: "A dog sees " * repeats, scores)
    assert asked[0] > 0 == asked[1]


def test_a_term_takes_the_place_of_the_models_word_and_a_pattern_is_carried_over():
    terms = {"Hund": "hound", "die Katze": "Tom", "die": "that", "sieh": "look"}
    assert translate("Ein Hund sieht die Katze.", glossary=terms) == "A hound sees Tom."
    assert translate("Ein Hund sieht die Katze.", protect_pattern=["K.tze", "x*"]) == "A dog sees the Katze."
    with pytest.raises(UserError, match="no regular expression"):
        translate("Ein Hund", protect_pattern="(")


def test_a_glossary_file_may_have_a_header_and_its_faults_are_named(tmp_path):
    (file := tmp_path / "terms.csv").write_text("de,en\nHund,hound\n\nKatze,puss\n", encoding="utf-8-sig")
    assert translate("Hund sieht de Katze.", glossary=file) == "Hound sees de puss."
    for text, cause in (
        ("Hund\thound\nHund\tcur\n", "line 2: 'Hund' is already"),
        ("Hund\thound\nKatze\t\n", "line 2"),
    ):
        file.write_text(text)
        with pytest.raises(UserError, match=cause):
            translate("Hund", glossary=file)


def test_a_long_sentence_is_cut_at_clauses_and_words_but_never_within_one():
    with pytest.warns(UserWarning, match="split"):
        parts = sources("Ein Hund sieht, die Katze sieht xqzxqzxqzxqz", vocabulary(8, stop=""))
    assert (parts[0], parts[-1]) == ("Ein Hund sieht,", "Xqzxqzxqzxqz")
    with pytest.warns(UserWarning, match="left as they are"):
        assert translate("ก́" + "q" * 1000, None) == "ก́" + "q" * 1000


def test_given_pairs_are_aligned_by_sentences_through_case_and_markup():
    pair = ["EIN <b>HUND</b> %s SIEHT. Die Katze sieht."], ["A <b>DOG</b> SEES %s. The cat sees."]
    links = Pipeline(Engine(scores=dictionary_scores), vocabulary()).align(*pair)[0]
    assert {(0, 0), (1, 1), (3, 2), (2, 3), (4, 4), (5, 5), (6, 6)} <= set(links) and len(links) <= 8
