"""The words of the demo's English-German grammar. No English word has two translations."""

from typing import Literal, NamedTuple

Case = Literal["nominative", "accusative", "dative"]
Gender = Literal["masculine", "feminine", "neuter"]


class Noun(NamedTuple):
    """A noun. `oblique` is the accusative and dative singular of a weak noun, such as "den Jungen"."""

    english: str
    english_plural: str
    german: str
    german_plural: str
    gender: Gender
    oblique: str | None = None


class Verb(NamedTuple):
    """A verb in the present tense: its infinitive and its third person singular in each language.

    The other persons that the grammar uses follow from the infinitive.
    """

    english: str
    english_third: str
    german: str
    german_third: str
    objects: tuple[tuple[Case, tuple[Noun, ...]], ...] = ()


PEOPLE = (
    Noun("man", "men", "Mann", "Männer", "masculine"),
    Noun("woman", "women", "Frau", "Frauen", "feminine"),
    Noun("child", "children", "Kind", "Kinder", "neuter"),
    Noun("girl", "girls", "Mädchen", "Mädchen", "neuter"),
    Noun("boy", "boys", "Junge", "Jungen", "masculine", "Jungen"),
    Noun("student", "students", "Student", "Studenten", "masculine", "Studenten"),
    Noun("neighbour", "neighbours", "Nachbar", "Nachbarn", "masculine", "Nachbarn"),
    Noun("teacher", "teachers", "Lehrer", "Lehrer", "masculine"),
    Noun("doctor", "doctors", "Arzt", "Ärzte", "masculine"),
    Noun("king", "kings", "König", "Könige", "masculine"),
    Noun("queen", "queens", "Königin", "Königinnen", "feminine"),
    Noun("sister", "sisters", "Schwester", "Schwestern", "feminine"),
    Noun("aunt", "aunts", "Tante", "Tanten", "feminine"),
)
ANIMALS = (
    Noun("dog", "dogs", "Hund", "Hunde", "masculine"),
    Noun("cat", "cats", "Katze", "Katzen", "feminine"),
    Noun("horse", "horses", "Pferd", "Pferde", "neuter"),
    Noun("bird", "birds", "Vogel", "Vögel", "masculine"),
    Noun("cow", "cows", "Kuh", "Kühe", "feminine"),
    Noun("rabbit", "rabbits", "Kaninchen", "Kaninchen", "neuter"),
)
TEXTS = (
    Noun("book", "books", "Buch", "Bücher", "neuter"),
    Noun("letter", "letters", "Brief", "Briefe", "masculine"),
    Noun("newspaper", "newspapers", "Zeitung", "Zeitungen", "feminine"),
)
THINGS = (
    *TEXTS,
    Noun("ball", "balls", "Ball", "Bälle", "masculine"),
    Noun("key", "keys", "Schlüssel", "Schlüssel", "masculine"),
    Noun("chair", "chairs", "Stuhl", "Stühle", "masculine"),
    Noun("flower", "flowers", "Blume", "Blumen", "feminine"),
    Noun("lamp", "lamps", "Lampe", "Lampen", "feminine"),
    Noun("picture", "pictures", "Bild", "Bilder", "neuter"),
    Noun("bicycle", "bicycles", "Fahrrad", "Fahrräder", "neuter"),
)
PLACES = (
    Noun("house", "houses", "Haus", "Häuser", "neuter"),
    Noun("hotel", "hotels", "Hotel", "Hotels", "neuter"),
    Noun("garden", "gardens", "Garten", "Gärten", "masculine"),
    Noun("forest", "forests", "Wald", "Wälder", "masculine"),
    Noun("school", "schools", "Schule", "Schulen", "feminine"),
    Noun("church", "churches", "Kirche", "Kirchen", "feminine"),
)
BEINGS = PEOPLE + ANIMALS

VERBS = (
    Verb("sleep", "sleeps", "schlafen", "schläft"),
    Verb("sing", "sings", "singen", "singt"),
    Verb("wait", "waits", "warten", "wartet"),
    Verb("work", "works", "arbeiten", "arbeitet"),
    Verb("play", "plays", "spielen", "spielt"),
    Verb("see", "sees", "sehen", "sieht", (("accusative", BEINGS + THINGS),)),
    Verb("find", "finds", "finden", "findet", (("accusative", BEINGS + THINGS),)),
    Verb("hear", "hears", "hören", "hört", (("accusative", BEINGS),)),
    Verb("visit", "visits", "besuchen", "besucht", (("accusative", PEOPLE),)),
    Verb("feed", "feeds", "füttern", "füttert", (("accusative", ANIMALS),)),
    Verb("buy", "buys", "kaufen", "kauft", (("accusative", ANIMALS + THINGS),)),
    Verb("carry", "carries", "tragen", "trägt", (("accusative", THINGS),)),
    Verb("read", "reads", "lesen", "liest", (("accusative", TEXTS),)),
    Verb("help", "helps", "helfen", "hilft", (("dative", BEINGS),)),
    Verb("follow", "follows", "folgen", "folgt", (("dative", BEINGS),)),
    Verb("thank", "thanks", "danken", "dankt", (("dative", PEOPLE),)),
    Verb("give", "gives", "geben", "gibt", (("dative", PEOPLE), ("accusative", THINGS))),
    Verb("show", "shows", "zeigen", "zeigt", (("dative", PEOPLE), ("accusative", THINGS))),
)
MODALS = (Verb("can", "can", "können", "kann"), Verb("must", "must", "müssen", "muss"))

DETERMINERS = {"this": "dies", "a": "ein", "my": "mein", "our": "unser"}  # "the" is irregular
ADJECTIVES = {"old": "alt", "small": "klein", "big": "groß", "beautiful": "schön"}
ADJECTIVES_OF_BEINGS = ADJECTIVES | {"young": "jung", "tired": "müd", "hungry": "hungrig", "friendly": "freundlich"}
ADJECTIVES_OF_THINGS = ADJECTIVES | {"new": "neu", "green": "grün", "famous": "berühmt"}
PRONOUNS = {"I": "ich", "he": "er", "she": "sie", "we": "wir", "they": "sie"}
ADVERBS = {"today": "heute", "now": "jetzt", "sometimes": "manchmal", "perhaps": "vielleicht"}
PREPOSITIONS = {"in": "in", "behind": "hinter", "beside": "neben"}  # of place, so with the dative
CONJUNCTIONS = {"because": "weil", "although": "obwohl", "while": "während", "if": "wenn"}
