"""On a simulated GPU, the host waits for the device only to log, to validate, and now and then in decoding."""

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, TQDMProgressBar

import lit_seq
from tests import cuda, toys
from tests.pretrained import families
from tests.runs import shrunk

EMBEDDERS = [recipe for recipe in shrunk.RECIPES if recipe.startswith("embedding/")]


@pytest.fixture
def gpu(monkeypatch):
    with cuda.install(monkeypatch) as simulation:
        yield simulation


@pytest.fixture
def waits_of_third_step(gpu, tmp_path):
    """Counts from the start of that step to the start of the next, so that all of Lightning's work is included."""

    def count(model, data, callbacks=(), **settings):
        marks = []
        watch = LambdaCallback(on_train_batch_start=lambda *_: marks.append(len(gpu.waits)))
        callbacks = [watch, TQDMProgressBar(), lit_seq.RunFolder(tmp_path / "run"), *callbacks]
        settings |= cuda.trainer_settings() | {"enable_progress_bar": True, "limit_val_batches": 0}
        toys.trainer(max_steps=4, callbacks=callbacks, **settings).fit(model, data)
        return gpu.waits[marks[2] : marks[3]]

    return count


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[[0]],
        lambda x: x.nonzero(),
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.tensor([1.0], device=x.device),
        lambda x: torch.ones(2).pin_memory().to(x.device),
        lambda x: torch.ones(2).to(x.device, non_blocking=True),
    ],
)
def test_the_simulation_sees_a_wait(gpu, wait):
    x = torch.ones(2).pin_memory().to(cuda.GPU, non_blocking=True) * 2
    assert not gpu.waits
    wait(x)
    assert gpu.waits


@pytest.mark.parametrize("recipe", sorted(set(shrunk.distinct_recipes()) - set(EMBEDDERS)))
def test_a_step_of_a_recipe_has_no_wait(recipe, waits_of_third_step):
    assert not waits_of_third_step(shrunk.model(recipe), shrunk.data(recipe, 60), shrunk.callbacks(recipe))


def test_a_logged_step_reads_its_loss(waits_of_third_step):
    assert waits_of_third_step(toys.translator(), toys.pair_data(), log_every_n_steps=3)


@pytest.mark.parametrize("recipe", EMBEDDERS)
@pytest.mark.parametrize(("mega_batch", "waits"), [(1, 1), (4, 0)])
def test_an_embedder_waits_once_in_a_mega_batch_for_its_negatives(recipe, mega_batch, waits, waits_of_third_step):
    model = shrunk.model(recipe, mega_batch=mega_batch, anneal=0)
    assert len(waits_of_third_step(model, shrunk.data(recipe, 60))) == waits


@pytest.mark.parametrize(
    "add_on",
    [
        lit_seq.Consistency(start=0, both=True),
        lit_seq.NGramSharing(),
        lit_seq.SelfPacing(),
        lit_seq.SelectivePacing(lit_seq.Consistency(start=0), overfit=None),
        lit_seq.WeightPenalty(0.1, 0.1),
    ],
    ids=type,
)
def test_a_translator_with_an_add_on_and_averaging_has_no_wait(add_on, waits_of_third_step):
    model = lit_seq.Translator(
        toys.transformer(), embeddings=lit_seq.Embeddings(max_norm=1), add_ons=[add_on.describe()]
    )
    assert not waits_of_third_step(model, toys.pair_data(), [lit_seq.MovingAverage()])


def test_a_language_model_with_add_ons_and_other_layers_has_no_wait(waits_of_third_step, tmp_path):
    (tags := tmp_path / "tags.conll").write_text("ant N\nbee V\n\ncat N\n")
    exposure = lit_seq.OutlierExposure(["hen gnu"] * 9, toward="base_rates", length=4)
    add_ons = [lit_seq.Tagging(tags), exposure, lit_seq.SyntheticGradients()]
    layers = {"head": lit_seq.AdaptiveSoftmax(), "embeddings": lit_seq.ComposedEmbeddings()}
    assert not waits_of_third_step(lit_seq.LanguageModel(lit_seq.LSTM(8), add_ons=add_ons, **layers), toys.text_data())


@pytest.fixture(params=["marian", "t5"])
def model(request, tmp_path):
    families.make(request.param, tmp_path / "model")
    return lit_seq.load(f"hf:{tmp_path / 'model'}")


def test_a_pretrained_translator_has_no_wait_and_scores_as_on_the_cpu(model, waits_of_third_step):
    assert not waits_of_third_step(model, lit_seq.ParallelDataModule(toys.pairs(60), toys.pairs(3, 1), batch_tokens=99))
    on_gpu, on_cpu = (model.to(device).score(["ant", "a cat"], ["A CAT", "ANT"]) for device in (cuda.GPU, "cpu"))
    assert [line["log_prob"] for line in on_gpu] == pytest.approx([line["log_prob"] for line in on_cpu], abs=1e-4)


def fitted(model, data):
    toys.trainer(max_steps=2, limit_val_batches=0, **cuda.trainer_settings()).fit(model, data)
    return model.to(cuda.GPU)


@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 3, "no_repeat": 5}, {"sample": True, "beam": 1, "seed": 1}])
def test_a_search_waits_only_every_few_steps_and_finds_what_the_cpu_does(gpu, options):
    model = fitted(toys.translator(), toys.pair_data())
    waits_before_step = []
    model.network.decoder.register_forward_pre_hook(lambda *_: waits_before_step.append(len(gpu.waits)))
    options = options | {"min_length": 13, "max_length": 16, "engine": "torch"}
    found = model.translate(["ant", "cat dog"], **options)
    assert len(set(waits_before_step)) <= 1 + len(waits_before_step) / 4
    assert found == model.cpu().translate(["ant", "cat dog"], **options)


def test_generation_waits_as_often_for_a_long_text_and_draws_what_the_cpu_does(gpu):
    model = fitted(toys.language_model(), toys.text_data())
    waits = []
    for length in (2, 20):
        gpu.waits.clear()
        text = model.generate("ant", length, seed=0)
        waits.append(len(gpu.waits))
    assert waits[0] == waits[1] and text == model.cpu().generate("ant", 20, seed=0)
