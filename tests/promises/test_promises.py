import json
import shutil

import pytest

import lit_seq
from tests import toys
from tests.promises import record
from tests.runs import harness

RECORDED = json.loads((record.HERE / "interface.json").read_text())
RUNS = sorted(record.HERE.glob("format-*/*"))


def test_every_recorded_name_takes_what_it_took_and_asks_for_no_more():
    present = record.interface()
    assert not RECORDED.keys() - present.keys()
    for name, arguments in RECORDED.items():
        assert not arguments.keys() - present[name].keys(), name
        for argument, (place, required) in present[name].items():
            old_place, was_required = arguments.get(argument, (None, False))
            assert old_place in (None, place) and required <= was_required, f"{name}: {argument}"


def test_all_that_is_public_is_recorded():
    new = [
        name
        for name, arguments in record.interface().items()
        if arguments.keys() - RECORDED.get(name, {}).keys() or name not in RECORDED
    ]
    assert not new and len(RUNS) >= 4, "Run `python -m tests.promises.record`."


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_released_run_gives_its_outputs_and_goes_on(run, tmp_path):
    expected, found = json.loads((run / "expected.json").read_text()), record.outputs(lit_seq.load(run))
    assert found == {"numbers": pytest.approx(expected["numbers"], abs=1e-4), "text": expected["text"]}
    folder = lit_seq.RunFolder(shutil.copytree(run, tmp_path / "run"))
    toys.trainer(max_steps=31, callbacks=[folder]).fit(
        lit_seq.load(run), record.data_for(run.name), ckpt_path=folder.last
    )
    assert harness.validated_steps(folder.folder) == [30, 31]
    assert "val_loss" in lit_seq.report(folder.folder)
