"""Where lines are cut. A `|` marks each cut."""

import pytest

from lit_seq.translation.text.sentences import PunctuatedSentence, separator, split_sentences
from lit_seq.translation.text.spans import find_markup

LINES = [
    ("km", "ខ្ញុំទៅផ្សារ។ |គាត់នៅផ្ទះ។|ត្រី សាច់ ។ល។ នៅផ្សារ៕ |គាត់"),
    ("bo", "ང་བོད་པ་ཡིན། |ཁྱེད་རང་ག་ནས་ཡིན། །|ང་བོད"),
    ("", "ང་བོད་པ་ཡིན། |ᱟᱢ ᱪᱮᱫ᱾ |यह है। |वह है"),
    ("my", "ကျွန်တော် သွားမယ်။ |သူ လာမယ်၊ လာ။"),
    ("el", "Τι κάνεις; |Καλά."),
    ("de", "Sie liest ein Buch. |12 Männer lachen. |3 zahlen inkl. 19 % am 3. Sept. 2020."),
    ("de", "Der Mann steht im 13. Stock. |Er lacht zum 100. Mal über den II. Weltkrieg."),
    ("de_CH", "Am 3. Oktober kam sie. |Es war 2020. |Peter ist 13. |Sie zahlt 2.500. |Köln siegt 3:1. |Anna lacht."),
    ("de", "1. FC Köln spielt am 3. 10. 2020 im <b>13.</b> Stock."),
    ("de", "der mann steht im 13. stock. |er lacht."),
    ("hsb", "Dnja 31. oktobra je swjedźeń. |Na 14. Dnju bě to w lěće 2020. |To je derje."),
    ("", "Dnja 31. oktobra je swjedźeń. |To je derje."),
    ("cs", "Přišel 3. října. |Ano."),
    ("hr", "Došao je 2020. godine. |Da."),
    ("tr", "Bu 2. Dünya Savaşı idi. |Evet."),
    ("en", "He is 13. |Mary is 12. |It is John's. |Ms. Smith isn't."),
    ("en", "he is 13. |she is 12."),
    ("de", "„Ein Hund läuft. |Eine Frau singt. |Ein Kind lacht.“"),
    ("de", "Er sagte: »Geh. |Jetzt!« |»Wer bist du?«, fragte er. |„Geh!“ rief sie. |„Nein.“"),
    ("en", '"It rains. |It is cold." |"Who are you?" he asked. |She said "go!". |\'Fine. |Bye.\''),
    ("fr", "« Un chien court. |Une femme chante. » |« Qui ? » dit-il. |M. Dupont part."),
    ("pl", "– Kto tam? – spytał. |Cisza."),
    ("zh", "他说：“你好。|再见。”|“好。”"),
    ("ja", "「こんにちは。|元気？」と彼は言った。|「とても。」"),
]


@pytest.mark.parametrize(("language", "marked"), LINES)
def test_a_line_is_cut_where_its_sentences_end(language, marked):
    line = marked.replace("|", "")
    found = [line[start:end] for start, end in split_sentences(line, find_markup(line), language)]
    assert found == [sentence.strip() for sentence in marked.split("|")]


@pytest.mark.parametrize("line", ["ខ្ញុំទៅ។គាត់នៅ។", "ང་ཡིན།ཁྱེད་ཡིན།"])
def test_any_scripts_stop_is_a_full_stop_and_its_translations_get_a_space(line):
    assert PunctuatedSentence.of(line).ending == "."
    assert separator(line, *split_sentences(line, [], ""), "I go.") == " "
