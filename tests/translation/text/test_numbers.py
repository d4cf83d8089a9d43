"""Numbers are the model's to translate. A right one is left alone, and a wrong one is translated again, masked."""

import re

import pytest

from tests.translation.test_pipeline import translate, vocabulary, word_for_word


def between(languages, **stats):
    source, target = languages.split(">")
    return vocabulary(locales=(source, target), follows_case=False, follows_ending=False, **stats)


def answers(*texts):
    """A model that may be asked once for each of `texts`."""
    remaining = iter(texts)
    return lambda _: next(remaining)


@pytest.mark.parametrize(
    ("languages", "line", "right"),
    [
        ("en>de", "The dose is .5 mg.", "Die Dosis beträgt 0,5 mg."),
        ("en>de", "The shop closes at 8 pm.", "Der Laden schließt um 20 Uhr."),
        ("en>fr", "The car costs 25,000 dollars.", "La voiture coûte 25 000 dollars."),
        ("en>fr", "The meeting starts at 10:30.", "La réunion commence à 10 h 30."),
        ("en>fr", "It opens at 8.30 p.m. or at 10.15.", "Il ouvre à 20h30 ou à 10 h 15."),
        ("en>de", "It opens at 10.30.", "Es öffnet um 10.30 Uhr."),
        ("de>en", "Um 20 Uhr oder 21:00 Uhr", "At 8 p.m. or 9 o'clock"),
        ("fr>es", "À 20 h 00", "A las 8 de la noche"),
        ("en>zh", "30,000 came at 8 pm", "晚上8点来了3万人"),
        ("en>de", "$25 or 50%", "25 Dollar oder 50 Prozent"),
        ("en>fr", "It rose 2.5% to £2.8bn, or -3.", "En hausse de 2,5 % à 2,8 milliards de livres, ou −3."),
        ("en>de", "1.5 million", "1.500.000"),
        ("en>de", "Both 1,500 and 1.500 count", "Sowohl 1.500 als auch 1,500"),
        ("de>en", "Am 12.03.2021 stand es 2:1.", "On March 12, 2021 it was 2-1."),
        ("en>fr", "The 1st of the 1980s, or the 19th", "Le premier des années 80, ou le XIXe"),
        ("en>ru", "COVID-19 hit 25,000 or 50%", "COVID 19: 25\xa0000 или 50\u202f%"),
        ("en>ar", "It has 25 dogs", "لديه ٢٥ كلبا"),
        ("en>hi", "It has 100,000", "इसमें 1,00,000 हैं"),
        ("tr>en", "Yani %50 kadar", "About 50%"),
        ("en>de", "Use Python 3.11 now", "Nutze Python 3.11 jetzt"),
        ("de>en", "Es hat 3.5 oder 1.2.3", "It has 3.5 or 1.2.3"),
        (">", "Es hat 2.500", "It has 2,500"),
        ("de>", "Es hat 2.500", "It has 2.500"),
    ],
)
def test_a_right_number_is_left_as_the_model_wrote_it(languages, line, right):
    assert translate(line, answers(right), of=between(languages)) == right


@pytest.mark.parametrize(
    ("languages", "number", "expected"),
    [
        ("de>en", "2.500", "2,500"),
        ("de>en", "-1.234,50 €", "-1,234.50 €"),
        ("en>de", "2.5-3.75", "2,5-3,75"),
        ("en>de", ".5", "0,5"),
        ("fr>en", "25 000", "25,000"),
        ("hi>en", "1,00,000", "100,000"),
        ("de>en", "865 394 776", "865 394 776"),
        ("de>en", "12.03.2021", "12.03.2021"),
        ("de>en", "1.50", "1.50"),
        (">en", "2.500", "2.500"),
    ],
)
def test_a_number_copied_in_the_sources_format_is_reformatted_if_it_is_valid_there(languages, number, expected):
    for model in (answers(f"it has {number} now"), str):
        assert translate(f"es hat {number} nun", model, of=between(languages))[7:-4] == expected


@pytest.mark.parametrize("is_taught", [False, True])
@pytest.mark.parametrize(
    ("number", "wrong", "expected"),
    [
        ("-20", "20", "-20"),
        ("$25", "25", "$25"),
        ("50 %", "50", "50 %"),
        ("25 €", "25 amateur", "25 €"),
        ("2.500", "2.5", "2,500"),
        ("5", "0.5", "5"),
        ("20:15", "8:15 a.m.", "20:15"),
        ("4711", "4711 4711", "4711"),
        ("2:1", "1:2", "2:1"),
        ("14½", "14", "14½"),
        ("+49 (0)30 12345678", "+49 (0) 12345678 30", "+49 (0)30 12345678"),
        ("030 1234 5678 90", "030 5678 1234 90", "030 1234 5678 90"),
        ("+49 (30) 123-456", "49 30 123 456", "+49 (30) 123-456"),
        ("865 394 776", "865 776", "865 394 776"),
        ("NL812345678B01", "NL812345678", "NL812345678B01"),
    ],
)
def test_a_wrong_number_is_translated_again_masked_whole(number, wrong, expected, is_taught):
    read = []

    def model(source):
        read.append(source)
        return word_for_word(source.replace(number, wrong))

    output = translate(f"Ein Hund sieht {number} Katze 7.", model, of=between("de>en", copies_marks=is_taught))
    assert output == f"A dog sees {expected} cat 7."
    assert read[1:] == ["Ein Hund sieht \x01 Katze 7." if is_taught else "Ein Hund sieht 21 Katze 7."]


def test_a_model_that_copies_no_digit_gets_the_sentence_without_them_and_keeps_its_words():
    def model(source):
        return word_for_word(re.sub(r"\d+", "viele", source))

    assert translate("Ein Hund sieht 4711 Katze.", model, of=between("de>en")) == "A dog sees 4711 cat."
