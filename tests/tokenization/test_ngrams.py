from lit_seq import CharacterNGrams
from lit_seq.tokenization.tokenizers import UNK


def test_ngrams_cross_words_and_are_padded_with_spaces():
    assert CharacterNGrams(lowercase=True).split("A  Cat") == [" a ", "a c", " ca", "cat", "at "]
    assert CharacterNGrams(2).split(" ") == []


def test_known_text_decodes_to_itself_and_the_rest_is_unknown():
    tokenizer = CharacterNGrams()
    tokenizer.fit(["the cat", "a hat"])
    known, unknown = tokenizer.encode(["the cat", "dog"])
    assert tokenizer.decode(known) == "the cat"
    assert unknown == [UNK] * 3
