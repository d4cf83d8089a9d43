import pytest

import lit_seq


@pytest.mark.parametrize(
    "name", ["beam", "nbest", "mbr", "min_length", "max_length", "min_ratio", "max_ratio", "length_penalty"]
)
def test_a_huge_setting_is_refused_with_its_limit(name):
    with pytest.raises(lit_seq.UserError, match=rf"{name} must be .* at most [\d,]+, but is 1000000"):
        lit_seq.Search(**{name: 1_000_000})


def test_width_and_length_are_limited_together():
    assert lit_seq.Search(beam=1000).width == 1000 and lit_seq.Search(max_length=16_384).width == 5
    with pytest.raises(lit_seq.UserError, match="limit of 131,072"):
        lit_seq.Search(beam=1000, min_length=1000)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("Translator", "valid_beam"),
        ("Translator", "test_beam"),
        ("SelfPacedTranslator", "valid_beam"),
        ("SelfPacedTranslator", "test_beam"),
        ("SelfPacing", "samples"),
    ],
)
def test_a_model_refuses_it_before_training(kind, name):
    with pytest.raises(lit_seq.UserError, match=f"{name} .*1,000"):
        getattr(lit_seq, kind)(**{name: 1001})


def test_zero_turns_a_models_ban_on_repeats_off(copy_model):
    assert not lit_seq.Search.with_defaults({"no_repeat": 4}, no_repeat=0).no_repeat
    assert copy_model.translate(["ant ant ant"], no_repeat=0) == copy_model.translate(["ant ant ant"])
