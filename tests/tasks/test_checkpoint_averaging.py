import pytest
import torch

import lit_seq
from lit_seq.cli.main import run
from tests import toys


def fit(folder, data=None, **network):
    callbacks = [lit_seq.RunFolder(folder, keep=3)]
    toys.trainer(max_steps=3, callbacks=callbacks).fit(toys.language_model(**network), data or toys.text_data())
    return folder


def test_a_run_folder_gives_the_mean_of_all_that_it_kept(tmp_path):
    run(["average", str(fit(tmp_path / "run")), "-o", str(tmp_path / "mean.ckpt")])
    kept = [lit_seq.load(file) for file in (tmp_path / "run").glob("step-*.ckpt")]
    assert len(kept) == 3
    for mean, *each in zip(
        *(model.parameters() for model in (lit_seq.load(tmp_path / "mean.ckpt"), *kept)), strict=True
    ):
        torch.testing.assert_close(mean, torch.stack(each).mean(0))


def test_unlike_models_and_an_existing_file_are_refused(tmp_path):
    first = fit(tmp_path / "first")
    for others, out, named in [
        ([fit(tmp_path / "wider", dim=8)], "mean", "dim"),
        ([fit(tmp_path / "other", toys.text_data(train=["a b c d"] * 9))], "mean", "tokenizers"),
        ([], "first/best.ckpt", "exists"),
    ]:
        with pytest.raises(lit_seq.UserError, match=named):
            lit_seq.average([first, *others], tmp_path / out)
    assert not (tmp_path / "mean").exists()


@pytest.mark.parametrize(("name", "cause"), [("missing/mean.ckpt", "Cannot write"), ("mean.zip", "is named as")])
def test_a_bad_output_is_refused_before_any_checkpoint_is_read(name, cause, tmp_path):
    (damaged := tmp_path / "damaged.ckpt").touch()
    with pytest.raises(lit_seq.UserError, match=cause):
        lit_seq.average([damaged, damaged], tmp_path / name)
