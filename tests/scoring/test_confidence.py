import pytest
import torch

from lit_seq import Characters
from lit_seq.scoring.confidence import summarize


def test_a_word_is_as_sure_as_its_least_likely_token_and_a_line_as_its_mean_one():
    tokenizer = Characters()
    tokenizer.fit(["ab c"])
    passes = torch.tensor([[0.9, 0.1, 0.8, 0.6, 0.5], [0.9, 0.3, 0.8, 0.6, 0.5]])  # the last is the end of the line
    found = summarize(tokenizer, [(tokenizer.encode(["ab c"])[0], passes.log())])
    assert {word["text"]: word["confidence"] for word in found["words"]} == pytest.approx({"ab": 0.2, "c": 0.6})
    assert (found["confidence"], found["variance"]) == pytest.approx((0.6, 0.01 / 5))
