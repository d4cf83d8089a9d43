"""Using a model never changes it: not its weights, modes or settings, nor the caller's random state, on any thread."""

import copy
import inspect
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import lit_seq
from tests import toys

LINES = toys.lines(3, seed=5)
TARGETS = [line.upper() for line in LINES]


def _exported(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        return {file.name: file.read_bytes() for file in lit_seq.export(model, Path(folder, "x"), **options).iterdir()}


def _averaged(model):
    with tempfile.TemporaryDirectory() as folder:
        return lit_seq.load(lit_seq.average([model.file] * 2, Path(folder, "x"))).describe()


_OF_ANY = {
    "predict_lines": lambda model: model.predict_lines(LINES),
    "describe": lambda model: model.describe(),
    "load": lambda model: lit_seq.load(model.file).describe(),
    "average": _averaged,
    "export tokenizers": lambda model: _exported(model, to="tokenizers"),
}
USES = {
    "translator": _OF_ANY
    | {
        "translate": lambda model: model.translate(LINES),
        "search": lambda model: model.search(LINES, nbest=2),
        "search confidence": lambda model: model.search(LINES, confidence=True),
        "search sample": lambda model: model.search(LINES, sample=True, seed=1),
        "search mbr": lambda model: model.search(LINES, mbr=3),
        "score": lambda model: model.score(LINES, TARGETS),
        "score confidence": lambda model: model.score(LINES, TARGETS, confidence=True),
        "align": lambda model: model.align(LINES, TARGETS),
        "attention": lambda model: model.attention(LINES[0], TARGETS[0]).weights.tolist(),
        "Ensemble": lambda model: lit_seq.Ensemble([model, model]).search(LINES, confidence=True),
        "export": _exported,
        "export int8": lambda model: _exported(model, quantization="int8"),
        "check_network": lambda model: lit_seq.check_network(model.network),
    },
    "language model": _OF_ANY
    | {
        "generate": lambda model: model.generate("ant", 5, seed=1),
        "score": lambda model: model.score(LINES, stream=True, anomaly=True),
        "score_blocks": lambda model: list(model.score_blocks([LINES], False, confidence=True)),
        "surprisal": lambda model: model.surprisal(LINES),
        "surprisal_blocks": lambda model: list(model.surprisal_blocks([LINES], True)),
        "tag": lambda model: model.tag(LINES),
        "NeuralCache": lambda model: lit_seq.NeuralCache().log_probs(model, torch.arange(8)).tolist(),
        "DynamicEvaluation": lambda model: (
            lit_seq.DynamicEvaluation(lr=0.01, length=4, batches=1).log_probs(model, torch.arange(8)).tolist()
        ),
        "check_network": lambda model: lit_seq.check_network(model.network),
    },
    "embedder": _OF_ANY
    | {
        "embed": lambda model: model.embed(LINES).tolist(),
        "mine": lambda model: lit_seq.mine(model, LINES, TARGETS, threshold=0),
    },
}


@pytest.fixture(scope="module", params=USES)
def case(request, tmp_path_factory, _private_cache):
    folder = tmp_path_factory.mktemp("model")
    (folder / "tags").write_text("ant A\nbee B\n")
    torch.manual_seed(0)
    model, data = {
        "translator": (toys.translator(), toys.pair_data()),
        "language model": (
            lit_seq.LanguageModel(lit_seq.AWDLSTM(8, 1), add_ons=[lit_seq.Tagging(folder / "tags")]),
            toys.text_data(),
        ),
        "embedder": (lit_seq.SentenceEmbedder(lit_seq.BiLSTM(8)), toys.pair_data()),
    }[request.param]
    (trainer := toys.trainer(max_steps=20, limit_val_batches=0)).fit(model, data)
    trainer.save_checkpoint(folder / "x.ckpt")
    model.file = folder / "x.ckpt"
    model.train().embeddings.eval()
    return model, USES[request.param]


def _state(model):
    modes = [(each.training, getattr(each, "p", None)) for each in model.modules()]
    return copy.deepcopy(model.state_dict()), torch.get_rng_state(), (modes, model.describe(), torch.get_num_threads())


def _assert_same(before, after, name):
    torch.testing.assert_close(after[:2], before[:2], rtol=0, atol=0, msg=name)
    assert after[2] == before[2], name


def test_no_use_changes_anything_and_eight_threads_give_what_one_does(case):
    model, uses = case
    before, alone = _state(model), {}
    for name, use in uses.items():
        alone[name] = use(model)
        _assert_same(before, _state(model), name)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda name: (name, uses[name](model)), [*uses] * 3))
    finally:
        sys.setswitchinterval(interval)
    assert [name for name, result in together if result != alone[name]] == []
    _assert_same(before, _state(model), "threads")


def test_every_method_that_takes_text_is_among_the_uses(case):
    model, uses = case
    methods = inspect.getmembers(type(model), inspect.isfunction)
    text = {"lines", "blocks", "sources", "prompt"}
    public = {name for name, each in methods if name[0] != "_" and text & set(inspect.signature(each).parameters)}
    assert public and not public - uses.keys()
