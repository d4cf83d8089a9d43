import pytest

from lit_seq import UserError
from lit_seq.serving.language_detection import choose_language, rank_languages

GERMAN = "Zwei Kinder spielen im Garten mit einem Hund."
FRENCH = "Deux enfants jouent dans le jardin avec un chien."
SORBIAN = "Dwě dźěsći hrajkatej w zahrodźe z psom."


def test_detection_chooses_among_the_served_languages_and_claims_no_other():
    assert rank_languages(FRENCH, ["de", "fr"])[0]["language"] == "fr"
    assert rank_languages(GERMAN, ["hsb", "de"])[0]["confidence"] > 80
    assert [found["confidence"] for found in rank_languages(FRENCH, ["de", "en"])] == [0, 0]
    assert choose_language(SORBIAN, ["de", "hsb"]) == {"confidence": 0, "language": "hsb"}
    with pytest.raises(UserError, match="Set source to one of de, dsb, hsb"):
        choose_language(SORBIAN, ["de", "dsb", "hsb"])
