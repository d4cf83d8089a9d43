import pytest

from lit_seq.errors import UserError
from lit_seq.readers.annotations import read_tagged

SENTENCES = [[("Dogs", "NNS"), ("run", "VBP")], [("3", "CD")]]


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize(
    "row",
    ["{word} {tag}", "{n} {word} {tag}", "{n} {word} _ {tag}" + " _" * 6, "{n} {word} _ _ {tag}" + " _" * 9 + "{more}"],
    ids=["2000", "numbered", "universal", "2009"],
)
def test_each_layout_gives_the_words_and_their_tags(tmp_path, row, separator):
    text = "\n".join(
        "".join(
            row.format(n=n, word=word, tag=tag, more=" _" * len(words)) + "\n" for n, (word, tag) in enumerate(words, 1)
        )
        for words in SENTENCES
    )
    (tmp_path / "a").write_text(text.replace(" ", separator))
    assert list(read_tagged(tmp_path / "a")) == SENTENCES


def test_a_first_column_that_holds_no_words_is_refused(tmp_path):
    (tmp_path / "a").write_text("news/doc_1 0 0 Dogs NNS\nnews/doc_1 0 1 run VBP\n")
    with pytest.raises(UserError, match="does not look like words"):
        list(read_tagged(tmp_path / "a"))
