"""The demo's built-in text: sentence pairs from a small English-German grammar, and Python's own manual."""

import random
import re
from typing import NamedTuple

from lit_seq.demo import lexicon
from lit_seq.demo.lexicon import Case, Noun, Verb
from lit_seq.errors import require

# Each row is masculine, feminine, neuter, plural.
_COLUMNS = ("masculine", "feminine", "neuter")
_DEFINITE_ARTICLES = {
    "nominative": ("der", "die", "das", "die"),
    "accusative": ("den", "die", "das", "die"),
    "dative": ("dem", "der", "dem", "den"),
}
_STRONG_ENDINGS = {
    "nominative": ("er", "e", "es", "e"),
    "accusative": ("en", "e", "es", "e"),
    "dative": ("em", "er", "em", "en"),
}
_WEAK_ENDINGS = {
    "nominative": ("e", "e", "e", "en"),
    "accusative": ("en", "e", "e", "en"),
    "dative": ("en", "en", "en", "en"),
}


class _Phrase(NamedTuple):
    english: str
    german: str


class _Clause(NamedTuple):
    """An English clause, and the parts of the German one, whose order depends on where it stands."""

    english: str
    subject: str
    verb: str
    rest: tuple[str, ...]

    def subject_first(self) -> str:
        return " ".join((self.subject, self.verb, *self.rest))

    def verb_first(self) -> str:
        return " ".join((self.verb, self.subject, *self.rest))

    def verb_last(self) -> str:
        return " ".join((self.subject, *self.rest, self.verb))


def translation_pairs(count: int, seed: int = 0) -> list[tuple[str, str]]:
    """Generate distinct (English, German) sentences.

    The German has case, gender, adjective endings and verb agreement. Its verb is second in a main clause and last
    in a subordinate one. The grammar gives each English sentence one translation, whatever the seed.

    Args:
        count: How many pairs. A longer list begins with the shorter one.
        seed: Chooses the sentences.
    """
    require(count >= 0, f"count must not be negative, but is {count}.")
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        english, german = (f"{text[0].upper()}{text[1:]}." for text in _sentence(rng))
        pairs[english] = german
    return list(pairs.items())


def python_manual() -> list[str]:
    """Return the lines of Python's language reference as `help()` has it, with each paragraph only once.

    Topics repeat each other's paragraphs, which would put held-out text among the training text. An empty line
    separates paragraphs.
    """
    from pydoc_data.topics import topics  # half a megabyte, so only on demand

    paragraphs: dict[str, str] = {}
    for _, text in sorted(topics.items()):
        for paragraph in re.split(r"\n\s*\n", text):
            if words := paragraph.split():
                paragraphs.setdefault(" ".join(words), paragraph.strip("\n"))
    return [line.rstrip() for line in "\n\n".join(paragraphs.values()).rstrip().split("\n")]


def _sentence(rng: random.Random) -> _Phrase:
    form = rng.choices(("plain", "adverb first", "subordinate last", "subordinate first"), (3, 3, 2, 2))[0]
    main = _clause(rng, brief=form.startswith("subordinate"))
    if form == "plain":
        return _Phrase(main.english, main.subject_first())
    if form == "adverb first":
        adverb = _choose(rng, lexicon.ADVERBS)
        return _Phrase(f"{adverb.english} {main.english}", f"{adverb.german} {main.verb_first()}")
    conjunction, clause = _choose(rng, lexicon.CONJUNCTIONS), _clause(rng, brief=True)
    english, german = f"{conjunction.english} {clause.english}", f"{conjunction.german} {clause.verb_last()}"
    if form == "subordinate last":
        return _Phrase(f"{main.english} {english}", f"{main.subject_first()}, {german}")
    return _Phrase(f"{english}, {main.english}", f"{german}, {main.verb_first()}")


def _clause(rng: random.Random, brief: bool) -> _Clause:
    """Make a clause. A `brief` one is half of a sentence, and names no place."""
    verb = rng.choice(lexicon.VERBS)
    if rng.random() < (0.4 if brief else 0.15):
        subject = _choose(rng, lexicon.PRONOUNS)
        plural = subject.english in ("we", "they")
    else:
        subject, plural = _random_noun_phrase(rng, lexicon.PEOPLE if verb.objects else lexicon.BEINGS, "nominative")
    rest = [_random_noun_phrase(rng, nouns, case)[0] for case, nouns in verb.objects]
    if not brief and rng.random() < (0.8, 0.3, 0)[len(verb.objects)]:
        preposition, place = _choose(rng, lexicon.PREPOSITIONS), _random_noun_phrase(rng, lexicon.PLACES, "dative")[0]
        german = re.sub("^in dem ", "im ", f"{preposition.german} {place.german}")
        rest.append(_Phrase(f"{preposition.english} {place.english}", german))
    english_rest, german_rest = [phrase.english for phrase in rest], [phrase.german for phrase in rest]
    if rng.random() < 0.2:  # a modal verb sends the German infinitive to the end
        english_rest, german_rest = [verb.english, *english_rest], [*german_rest, verb.german]
        verb = rng.choice(lexicon.MODALS)
    finite = _conjugate(verb, subject, plural)
    english = " ".join((subject.english, finite.english, *english_rest))
    return _Clause(english, subject.german, finite.german, tuple(german_rest))


def _conjugate(verb: Verb, subject: _Phrase, plural: bool) -> _Phrase:
    if plural:
        return _Phrase(verb.english, verb.german)
    if subject.english != "I" or verb in lexicon.MODALS:
        return _Phrase(verb.english_third, verb.german_third)
    return _Phrase(verb.english, verb.german.removesuffix("n").removesuffix("e") + "e")


def _random_noun_phrase(rng: random.Random, nouns: tuple[Noun, ...], case: Case) -> tuple[_Phrase, bool]:
    """Return a noun phrase, and whether it is plural."""
    noun, plural = rng.choice(nouns), rng.random() < 0.3
    determiner = rng.choices(("the", "a", "this", "my", "our"), (5, 0 if plural else 3, 1, 1, 1))[0]
    adjectives = lexicon.ADJECTIVES_OF_BEINGS if noun in lexicon.BEINGS else lexicon.ADJECTIVES_OF_THINGS
    adjective = _choose(rng, adjectives) if rng.random() < 0.4 else None
    english = _english_noun_phrase(determiner, adjective, noun, plural)
    return _Phrase(english, _german_noun_phrase(determiner, adjective, noun, plural, case)), plural


def _english_noun_phrase(determiner: str, adjective: _Phrase | None, noun: Noun, plural: bool) -> str:
    words = noun.english_plural if plural else noun.english
    if adjective:
        words = f"{adjective.english} {words}"
    if determiner == "a" and words[0] in "aeiou":
        determiner = "an"
    if determiner == "this" and plural:
        determiner = "these"
    return f"{determiner} {words}"


def _german_noun_phrase(determiner: str, adjective: _Phrase | None, noun: Noun, plural: bool, case: Case) -> str:
    column = 3 if plural else _COLUMNS.index(noun.gender)
    strong, ending = _STRONG_ENDINGS[case][column], _WEAK_ENDINGS[case][column]
    if determiner == "the":
        article = _DEFINITE_ARTICLES[case][column]
    elif determiner != "this" and case != "dative" and strong in ("er", "es"):
        article, ending = lexicon.DETERMINERS[determiner], strong  # "ein" is bare here, so the adjective shows gender
    else:
        article = lexicon.DETERMINERS[determiner] + strong
    if plural:
        word = noun.german_plural + ("n" if case == "dative" and noun.german_plural[-1] not in "ns" else "")
    else:
        word = noun.oblique if noun.oblique and case != "nominative" else noun.german
    return f"{article} {adjective.german}{ending} {word}" if adjective else f"{article} {word}"


def _choose(rng: random.Random, words: dict[str, str]) -> _Phrase:
    return _Phrase(*rng.choice(list(words.items())))
