import copy

import ctranslate2
import pytest
import sentencepiece

import lit_seq
from lit_seq.cli.main import run
from tests import toys

LINES = [*toys.lines(12, seed=5, longest=4), ""]


def trained(data=None, **network):
    model = toys.translator(**network)
    trainer = toys.trainer(max_steps=40, limit_val_batches=0)
    trainer.fit(model, data or toys.pair_data(200))
    return model, trainer


@pytest.mark.parametrize(
    "network",
    [
        {"positions": "sinusoidal", "activation": "relu"},
        {"positions": "rotary", "activation": "swiglu"},
        {"positions": "none", "activation": "gelu"},
        {"positions": "learned", "norms": lit_seq.Norms("absent", "learned", "fixed", "absent")},
    ],
)
def test_the_exported_model_gives_the_same_greedy_lines_and_scores(network, tmp_path):
    model, _ = trained(toys.pair_data(200, target_tokenizer=lit_seq.Words()), **network)
    folder = lit_seq.export(model, tmp_path / "out")
    assert lit_seq.load(folder).translate(LINES, beam=1) == model.translate(LINES, beam=1)
    sources, targets = zip(*toys.pairs(5), strict=True)
    theirs = ctranslate2.Translator(str(folder)).score_batch([*map(str.split, sources)], [*map(str.split, targets)])
    for forced, ours in zip(theirs, model.score(sources, targets), strict=True):
        assert forced.log_probs == pytest.approx(ours["token_log_probs"], abs=1e-4)


def test_the_commands_export_int8_with_its_sentencepiece_model_and_translate_with_it(tmp_path):
    model, trainer = trained(toys.pair_data(200, tokenizer=lit_seq.SentencePiece(330)))
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    (tmp_path / "in").write_text("\n".join(LINES) + "\n")
    run(
        [
            "export",
            f"{tmp_path}/model.ckpt",
            "--to",
            "ctranslate2",
            "--quantization",
            "int8",
            "--out",
            f"{tmp_path}/out",
        ]
    )
    run(["translate", f"{tmp_path}/out", "-i", f"{tmp_path}/in", "-o", f"{tmp_path}/result", "--nbest", "2"])
    lines = (tmp_path / "result").read_text().split("\n")[:-1]
    assert [bool(line) for line in lines] == [bool(line) for line in LINES for _ in range(2)]
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "out" / "source.model"))
    assert pieces.encode(LINES) == model.vocabulary.source.encode(LINES)


def test_what_ctranslate2_cannot_express_is_refused_by_name_and_nothing_is_written(tmp_path):
    softplus, language_model = toys.translator(activation="softplus"), toys.language_model()
    softplus.set_vocabulary(toys.pair_data().vocabulary)
    language_model.set_vocabulary(toys.text_data().vocabulary)
    for model, name in ((softplus, "softplus"), (language_model, "LSTM")):
        with pytest.raises(lit_seq.UserError, match=name):
            lit_seq.export(model, tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_an_exported_language_model_gives_the_same_scores_within_its_context(tmp_path):
    model = lit_seq.LanguageModel(lit_seq.CausalTransformer(16, heads=2, feed_forward=32, context=8))
    model.set_vocabulary(toys.text_data().vocabulary)
    line = " ".join(toys.WORDS[:7])
    (found,) = ctranslate2.Generator(str(lit_seq.export(model, tmp_path))).score_batch(
        [["</s>", *line.split(), "</s>"]]
    )
    assert found.log_probs == pytest.approx(model.score([line])[0]["token_log_probs"], abs=1e-4)
    with pytest.raises(lit_seq.UserError, match=r"for ctranslate2\.Generator"):
        lit_seq.load(tmp_path)


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_source_prefix_is_trained_on_remembered_and_exported(both_ways, tmp_path):
    data = toys.pair_data(source_prefix="hen gnu ", both_ways=both_ways, augment=0)
    model, _ = trained(data)
    assert all(
        model.vocabulary.source.decode(row[:2].tolist()) == "hen gnu"
        for row in next(data.some_training_batches()).source
    )
    assert model.score(["ant"], ["ANT"]) == model.score(["hen gnu ant"], ["ANT"], source_prefix="")
    assert lit_seq.load(lit_seq.export(model, tmp_path)).translate(LINES, 1) == model.translate(LINES, 1)


def test_tokenizers_are_exported_for_any_model_but_never_over_other_files(tmp_path):
    model = toys.language_model()
    model.set_vocabulary(toys.text_data().vocabulary)
    lit_seq.export(model, tmp_path, to="tokenizers")
    assert set((tmp_path / "target.vocab").read_text().split()) == {"</s>", "<unk>", *toys.WORDS}
    with pytest.raises(lit_seq.UserError, match="not empty"):
        lit_seq.export(model, tmp_path, to="tokenizers")


def test_a_length_limit_does_not_depend_on_the_other_lines(tmp_path):
    toys.trainer(max_steps=15).fit(model := toys.translator(), toys.pair_data())
    exported, lines = lit_seq.load(lit_seq.export(model, tmp_path / "x")), toys.lines(30, seed=3)
    together = exported.translate(lines, max_ratio=0.8)
    assert together == [exported.translate([line], max_ratio=0.8)[0] for line in lines]
    assert all(len(out.split()) <= max(1, 0.8 * len(line.split())) for line, out in zip(lines, together, strict=True))


def test_a_gpu_that_lacks_its_libraries_gives_way_to_the_cpu_unless_it_was_asked_for(
    copy_model, tmp_path, monkeypatch, capsys
):
    class WithoutCublas:
        def translate_batch(self, *arguments, **options):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    real = ctranslate2.Translator

    def translator(folder, device="cpu", **options):
        return WithoutCublas() if device == "cuda" else real(folder, device, **options)

    monkeypatch.setattr(ctranslate2, "get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(ctranslate2, "Translator", translator)
    folder = lit_seq.export(copy_model, tmp_path / "out")
    assert lit_seq.load(folder, "auto").translate(["ant bee"]) == ["ANT BEE"]
    assert "takes the CPU" in capsys.readouterr().err
    with pytest.raises(lit_seq.UserError, match=r"libcublas.*--device cpu"):
        lit_seq.load(folder, "cuda")


def test_a_model_in_bfloat16_is_exported_and_stays_as_it_is(copy_model, tmp_path):
    model = copy.deepcopy(copy_model).bfloat16()
    assert lit_seq.load(lit_seq.export(model, tmp_path)).translate(["ant bee"]) == ["ANT BEE"]
    assert model.head.bias.element_size() == 2


@pytest.mark.parametrize("to", ["checkpoint", "tokenizers", "transformers"])
def test_only_ctranslate2_takes_a_quantization(to, tmp_path):
    model = toys.translator()
    model.vocabulary = toys.pair_data().vocabulary
    with pytest.raises(lit_seq.UserError, match="quantization is for ctranslate2"):
        lit_seq.export(model, tmp_path / "out", to, "int8")
