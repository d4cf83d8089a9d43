"""The demo's built-in text: sentence pairs from a small English-German grammar, and Python's own manual."""

import random
import re
from pydoc_data.topics import topics

# A German noun comes with its gender: 0 is masculine, 1 feminine and 2 neuter.
_PEOPLE = {"man": ("Mann", 0), "king": ("König", 0), "woman": ("Frau", 1), "aunt": ("Tante", 1), "child": ("Kind", 2)}
_ANIMALS = {"dog": ("Hund", 0), "bird": ("Vogel", 0), "cat": ("Katze", 1), "cow": ("Kuh", 1), "horse": ("Pferd", 2)}
_ADJECTIVES = {"old": "alt", "young": "jung", "small": "klein", "big": "groß", "tired": "müd", "hungry": "hungrig"}
_VERBS = {
    "sees": ("sieht", "accusative"),
    "hears": ("hört", "accusative"),
    "finds": ("findet", "accusative"),
    "visits": ("besucht", "accusative"),
    "helps": ("hilft", "dative"),
    "follows": ("folgt", "dative"),
}
_ADVERBS = {"today": "heute", "now": "jetzt", "sometimes": "manchmal", "perhaps": "vielleicht"}
_CONJUNCTIONS = {"because": "weil", "although": "obwohl", "while": "während", "if": "wenn"}
# By case, then by gender.
_ARTICLES = {"nominative": ("der", "die", "das"), "accusative": ("den", "die", "das"), "dative": ("dem", "der", "dem")}
_ADJECTIVE_ENDINGS = {"nominative": ("e", "e", "e"), "accusative": ("en", "e", "e"), "dative": ("en", "en", "en")}


def translation_pairs(count: int, seed: int = 0) -> list[tuple[str, str]]:
    """Generate distinct (English, German) sentences.

    German articles and adjectives agree with their noun in gender and case. The verb is second in a main clause and
    last in a subordinate one. Each English sentence has one translation, whatever the seed.
    A longer list begins with the shorter one.
    """
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        english, german = (f"{text[0].upper()}{text[1:]}." for text in _sentence(rng))
        pairs[english] = german
    return list(pairs.items())


def _sentence(rng: random.Random) -> tuple[str, str]:
    english, (subject, verb, object_) = _clause(rng)
    german = f"{subject} {verb} {object_}"
    if rng.random() < 0.5:
        adverb = rng.choice(list(_ADVERBS))
        english = f"{adverb} {english}"
        german = f"{_ADVERBS[adverb]} {verb} {subject} {object_}"
    if rng.random() < 0.4:
        conjunction = rng.choice(list(_CONJUNCTIONS))
        clause, (subject, verb, object_) = _clause(rng)
        english += f" {conjunction} {clause}"
        german += f", {_CONJUNCTIONS[conjunction]} {subject} {object_} {verb}"
    return english, german


def _clause(rng: random.Random) -> tuple[str, tuple[str, str, str]]:
    """Return an English clause, and the subject, verb and object of the German one."""
    verb, (german_verb, case) = rng.choice(list(_VERBS.items()))
    subject, german_subject = _noun_phrase(rng, "nominative")
    object_, german_object = _noun_phrase(rng, case)
    return f"{subject} {verb} {object_}", (german_subject, german_verb, german_object)


def _noun_phrase(rng: random.Random, case: str) -> tuple[str, str]:
    noun, (german_noun, gender) = rng.choice(list((_PEOPLE | _ANIMALS).items()))
    article = _ARTICLES[case][gender]
    if rng.random() < 0.5:
        return f"the {noun}", f"{article} {german_noun}"
    adjective = rng.choice(list(_ADJECTIVES))
    ending = _ADJECTIVE_ENDINGS[case][gender]
    return f"the {adjective} {noun}", f"{article} {_ADJECTIVES[adjective]}{ending} {german_noun}"


def python_manual() -> list[str]:
    """Return the lines of Python's language reference as `help()` has it, with each paragraph only once.

    Topics repeat each other's paragraphs, which would put held-out text among the training text. An empty line
    separates paragraphs.
    """
    paragraphs: dict[str, str] = {}
    for _, text in sorted(topics.items()):
        for paragraph in re.split(r"\n\s*\n", text):
            if words := paragraph.split():
                paragraphs.setdefault(" ".join(words), paragraph.strip("\n"))
    return [line.rstrip() for line in "\n\n".join(paragraphs.values()).rstrip().split("\n")]
