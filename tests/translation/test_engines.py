"""CTranslate2 gives what torch does, and is taken only where it can."""

import copy
import pickle
import sys

import pytest
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.translation import engines
from lit_seq.translation.ctranslate2_engine import CTranslate2Engine
from lit_seq.translation.pipeline import Pipeline
from tests import toys

LINES = toys.lines(40, seed=3)


@pytest.fixture(scope="module")
def unsure(_private_cache):
    torch.manual_seed(0)
    model = toys.translator(decoder_layers=2)
    toys.trainer(max_steps=25, limit_val_batches=0).fit(model, toys.pair_data(200))
    return model


@pytest.fixture
def drafts(monkeypatch):
    """Has `auto` convert for any search, and lists how many of its requests CTranslate2 answers each time."""
    answered, draft = [], CTranslate2Engine.draft

    def counted(*arguments):
        found = draft(*arguments)
        answered.append(sum(map(bool, found)))
        return found

    monkeypatch.setattr(engines, "MIN_CONVERTED_TOKENS", 0)
    monkeypatch.setattr(CTranslate2Engine, "draft", counted)
    return answered


def assert_engines_agree(model, **options):
    """CTranslate2's beam may give a place to a hypothesis that torch forbids, so a few n-best lists end otherwise."""
    differing = 0
    for pair in zip(*(model.search(LINES, engine=engine, **options) for engine in ("torch", "auto")), strict=True):
        ours, theirs = ({line["text"]: line["log_prob"] for line in best.get("nbest", [best])} for best in pair)
        assert pair[0]["text"] == pair[1]["text"]
        differing += list(ours) != list(theirs)
        assert all(theirs[text] == pytest.approx(ours[text], abs=1e-4) for text in ours.keys() & theirs.keys())
    assert differing <= len(LINES) / 5


@pytest.mark.parametrize(
    "options",
    [{"beam": 1}, {}, {"nbest": 3}, {"length_penalty": 0}, {"max_length": 3}, {"beam": 1, "no_repeat": 2}],
    ids=str,
)
def test_the_engines_give_the_same_translations_and_scores(copy_model, unsure, drafts, options):
    for model in (copy_model, unsure):
        assert_engines_agree(model, **options)
    assert len(drafts) == 2 and drafts[0] > 10


@pytest.mark.parametrize("token", ["<0x0A>", "</s>", "▁"])
def test_ctranslate2_gives_no_line_break_and_no_blank_line(drafts, token):
    model = toys.translator()
    model.set_vocabulary(toys.pair_data(tokenizer=lit_seq.SentencePiece(300)).vocabulary)
    model.head.bias.data[model.vocabulary.target.tokens.index(token)] += 30
    (text,) = model.translate(["ant"])
    assert text.strip() and text.splitlines() == [text] and drafts == [0]


def test_a_search_has_the_present_weights_and_leaves_nothing_behind(copy_model, drafts):
    model, state = copy.deepcopy(copy_model), torch.get_rng_state()
    assert model.translate(["ant"]) == ["ANT"]
    ant, bee = model.vocabulary.source.encode(["ant bee"])[0]
    table = (model.embeddings.source or model.embeddings.target).weight.data
    table[[ant, bee]] = table[[bee, ant]]
    assert pickle.loads(pickle.dumps(model)).translate(["ant"]) == model.translate(["ant"]) == ["BEE"]
    assert drafts == [1, 1, 1] and torch.get_rng_state().equal(state)


def test_opening_a_conversion_leaves_torch_its_threads(copy_model, tmp_path):
    folder = lit_seq.export(copy_model, tmp_path)
    torch.set_num_threads(2)  # torch must not compute now: a team of threads would hang the forks of later tests
    try:
        lit_seq.load(folder)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_auto_converts_for_many_tokens_or_once_for_a_server(copy_model, monkeypatch):
    conversions, converted = [], engines.converted
    monkeypatch.setattr(engines, "converted", lambda model: conversions.append(model) or converted(model))
    copy_model.translate(LINES, beam=1)
    assert not conversions
    copy_model.translate(LINES * 10, beam=1)
    assert len(conversions) == 1
    with engines.cached_conversion(copy_model):
        monkeypatch.setattr(engines, "beam_search", pytest.fail)
        assert copy_model.translate(["ant"]) + copy_model.translate(["bee"]) == ["ANT", "BEE"]
    assert len(conversions) == 2 and not engines._cached_conversions


def test_a_call_converts_once_and_an_ensemble_of_one_follows_its_model(copy_model, drafts, monkeypatch):
    conversions, converted = [], engines.converted
    monkeypatch.setattr(engines, "converted", lambda model: conversions.append(model) or converted(model))
    ensemble = lit_seq.Ensemble([copy_model])
    aligned = [line["alignment"] for line in ensemble.search(LINES, alignment=True)]
    assert aligned == [line["alignment"] for line in ensemble.search(LINES, alignment=True, engine="torch")]
    assert len(conversions) == 1
    ensemble.translate(LINES)
    assert len(conversions) == 2


def test_ctranslate2_starts_before_the_last_line_is_prepared(copy_model, monkeypatch):
    events = []

    def noted(method):
        return lambda *arguments, **options: events.append(method.__name__) or method(*arguments, **options)

    monkeypatch.setattr(Pipeline, "split", noted(Pipeline.split))
    monkeypatch.setattr(CTranslate2Engine, "_start", noted(CTranslate2Engine._start))
    assert copy_model.translate(LINES * 15, beam=1) == copy_model.translate(LINES, beam=1, engine="torch") * 15
    assert events.index("_start") < len(LINES) * 10


def test_back_translating_with_ctranslate2_gives_the_weights_that_torch_does(drafts, monkeypatch):
    def trained():
        torch.manual_seed(0)
        model = toys.translator()
        toys.trainer(max_steps=3, limit_val_batches=0).fit(model, toys.pair_data(monolingual=LINES))
        return model.head.bias

    fast = trained()
    assert len(drafts) == 3
    monkeypatch.setattr(engines, "MIN_CONVERTED_TOKENS", 10**9)
    assert torch.equal(trained(), fast) and len(drafts) == 3


def test_validating_with_ctranslate2_changes_neither_the_weights_nor_the_scores(drafts, monkeypatch):
    def fitted():
        torch.manual_seed(0)
        model, trainer = toys.translator(), toys.trainer(max_steps=6, val_check_interval=2)
        trainer.fit(model, toys.pair_data())
        return model.state_dict(), trainer.callback_metrics["val_chrf"]

    with_ctranslate2 = fitted()
    monkeypatch.setattr(engines, "MIN_CONVERTED_TOKENS", 10**9)
    torch.testing.assert_close(fitted(), with_ctranslate2, atol=0, rtol=0)
    assert len(drafts) >= 3


class Overriding(lit_seq.Transformer):
    def decode(self, *arguments):
        return super().decode(*arguments)


@pytest.mark.parametrize(
    "cause", ["overrides decode", "differ by", "hooks", "float32", "ensemble", "prefix", "install"]
)
def test_what_ctranslate2_cannot_run_gets_torch_or_is_told_why(copy_model, drafts, monkeypatch, cause):
    model, options = copy.deepcopy(copy_model), {}
    if cause == "overrides decode":
        model.network.__class__ = Overriding
    elif cause == "differ by":  # as if a fork had changed the layer
        log_probs = lit_seq.Softmax.log_probs
        monkeypatch.setattr(lit_seq.Softmax, "log_probs", lambda head, hidden: log_probs(head, 1.1 * hidden))
    elif cause == "hooks":
        model.network.encoder.register_forward_hook(lambda *_: None)
    elif cause == "float32":
        model.double()
    elif cause == "ensemble":
        model = lit_seq.Ensemble([model, model])
    elif cause == "prefix":
        options = {"prefix": "ANT"}
    else:
        monkeypatch.setitem(sys.modules, "ctranslate2", None)
    assert model.translate(["ant bee"], **options) == ["ANT BEE"] and not drafts
    with pytest.raises(UserError, match=f"{cause}.*--engine"):
        model.translate(["ant bee"], engine="ctranslate2", **options)
