"""Made-up names: the same on both sides, spelled as the corpus is, and only where copying is right."""

import operator
import pickle
import unicodedata
from random import Random

import pytest

import lit_seq
from lit_seq.data.dataset import AUGMENTATION_MARGIN
from lit_seq.translation.text.augmentation import Lexicon, NameMaker, TextAugmenter

ENGLISH = "the house garden river mother window teacher forest horse bread"
GERMAN = "das haus garten fluss mutter fenster lehrer wald pferd brot"
RUSSIAN = "этот дом огород река мать окно учитель лес лошадь хлеб"
UKRAINIAN = "цей дім город річка мати вікно вчитель ліс кінь хліб"
CHINESE = "这 房 园 河 母 窗 师 林 马 饭"
HINDI = "यह मकान बगीचा नदियाँ माताजी खिड़की शिक्षक जंगल घोड़ा रोटियाँ"


def corpus(source, target, case=str.capitalize, count=200):
    """Return sentences of an article and three nouns, translated word by word."""
    random = Random(0)
    rows = [[0, *random.sample(range(1, 10), 3)] for _ in range(count)]
    sides = source.split(), target.split()
    return [tuple(case(" ".join(words[index] for index in row)) for words in sides) for row in rows]


def rewrites(pairs, tokenizer):
    """Return a rewrite of each pair by an augmenter whose only change is names."""
    tokenizer.fit([text for pair in pairs for text in pair])
    augmenter = TextAugmenter(
        lit_seq.Vocabulary([tokenizer], [1] * len(tokenizer), 50), operator.methodcaller("measure", pairs)
    )
    found = []
    for seed, pair in enumerate(pairs):
        ids = tokenizer.encode(pair)
        varied = augmenter(*ids, seed)
        assert all(len(new) <= len(old) + AUGMENTATION_MARGIN for new, old in zip(varied, ids, strict=True))
        found.append(tuple(map(tokenizer.decode, varied)))
    assert pickle.loads(pickle.dumps(augmenter))(*ids, seed) == varied
    return found


@pytest.mark.parametrize("tokenizer", [lit_seq.SentencePiece(360), lit_seq.Characters()], ids=["pieces", "characters"])
@pytest.mark.parametrize("languages", [(GERMAN, ENGLISH), (RUSSIAN, UKRAINIAN)], ids=["latin", "cyrillic"])
def test_a_name_replaces_a_phrase_and_its_translation(languages, tokenizer):
    pairs = corpus(*languages, str.title)
    translation = dict(zip(*map(str.split, languages), strict=True))
    changed = [pair for pair, plain in zip(rewrites(pairs, tokenizer), pairs, strict=True) if pair != plain]
    for source, target in changed:
        assert [translation.get(word.lower(), word.lower()) for word in source.split()] == target.lower().split()
        assert "\ufffd" not in source
    subjects = [source for source, _ in changed if source.split()[0].lower() not in translation]
    assert len(changed) > 30 and 5 < len(subjects) < len(changed)


@pytest.mark.parametrize(
    ("languages", "tokenizer"),
    [
        ((RUSSIAN, ENGLISH), lit_seq.SentencePiece(360)),
        ((ENGLISH, CHINESE), lit_seq.SentencePiece(360)),
        ((GERMAN, ENGLISH), lit_seq.Words()),
    ],
    ids=["cyrillic to latin", "latin to han", "words"],
)
def test_no_name_is_copied_into_another_script_or_by_a_tokenizer_that_cannot_spell(languages, tokenizer):
    pairs = corpus(*languages)
    assert rewrites(pairs, tokenizer) == pairs


@pytest.mark.parametrize("pair", [("1 2", "3 4"), ("ab", "ab"), ("Das Haus", "The house")])
def test_a_corpus_of_one_pair_stays_as_it_is(pair):
    assert rewrites([pair], lit_seq.Characters()) == [pair]


@pytest.mark.parametrize(
    ("languages", "case", "script"),
    [
        ((GERMAN, ENGLISH), str.capitalize, "LATIN"),
        ((GERMAN, ENGLISH), str.lower, "LATIN"),
        ((RUSSIAN, UKRAINIAN), str.capitalize, "CYRILLIC"),
        ((HINDI, HINDI), str.lower, "DEVANAGARI"),
    ],
)
def test_names_have_the_script_and_the_case_of_the_corpus(languages, case, script):
    maker = NameMaker.measure(corpus(*languages, case))
    words = [word for seed in range(200) for word in maker.make(Random(seed)).split()]
    assert len(set(words)) > 150 and all(word == case(word) and word[0].isalpha() for word in words)
    assert all(unicodedata.name(letter).startswith(script) for word in words for letter in word)


def test_a_link_takes_in_only_the_words_before_it_that_translate_each_other():
    lexicon = Lexicon.measure(corpus(GERMAN, ENGLISH))
    assert lexicon.widened("nur das haus", "only the house", ((8, 12), (9, 14)), 2) == ((4, 12), (5, 14))
    assert lexicon.widened("das, haus", "the, house", ((5, 9), (5, 10)), 2) == ((5, 9), (5, 10))
