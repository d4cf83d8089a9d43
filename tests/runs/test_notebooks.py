"""Fitting from an interactive Python, where the user goes on with the model, and the notebooks at toy size."""

import html
import itertools
import os
import re
import signal
import statistics
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
import sacrebleu
import torch
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from nbclient import NotebookClient

import lit_seq
from lit_seq.errors import in_notebook
from tests import toys
from tests.runs import harness

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def _in_notebook(cell):
    def run():
        sys.ps1 = ">>> "
        torch.cuda._is_in_bad_fork = lambda: False  # unlike a notebook, this is a fork, which CUDA builds notice
        cell()

    assert harness.in_new_process(run) is None


def _forking(**settings):
    return toys.trainer(strategy="ddp_notebook", devices=2, **settings)


def _loss(model):
    return -sum(score["log_prob"] for score in model.score(*zip(*toys.pairs(20, seed=2), strict=True)))


def test_the_model_comes_back_from_forked_ranks_and_a_second_fit_goes_on(tmp_path):
    def cell():
        model, data = toys.translator(), toys.pair_data(valid=toys.pairs(2, seed=1))
        callbacks = [lit_seq.RunFolder(tmp_path), lit_seq.MovingAverage()]
        _forking(max_epochs=1, callbacks=callbacks).fit(model, data)
        assert model.translate(["ant bee"]) == lit_seq.load(tmp_path).translate(["ant bee"])
        harness.assert_same_weights(model, lit_seq.load(tmp_path))
        torch.set_num_threads(2)
        os.environ["OMP_NUM_THREADS"] = "2"
        torch.ones(10**6).exp()  # starts OpenMP's threads, which a fork does not survive
        first = _loss(model)
        _forking(max_epochs=1).fit(model, data)
        assert _loss(model) < first

    _in_notebook(cell)


@pytest.mark.parametrize("forked", [False, True])
def test_an_interrupted_cell_leaves_a_usable_model(forked, tmp_path):
    def cell():
        notebook, handler = os.getpid(), signal.getsignal(signal.SIGINT)
        model, data = toys.translator(), toys.pair_data(valid=toys.pairs(2, seed=1))
        callbacks = [lit_seq.RunFolder(tmp_path), harness.At(3, lambda *_: os.kill(notebook, signal.SIGINT))]
        trainer = _forking if forked else toys.trainer
        trainer(max_steps=10_000, callbacks=callbacks).fit(model, data)
        assert 3 <= harness.read(tmp_path / "last.ckpt")["global_step"] < 10_000
        assert signal.getsignal(signal.SIGINT) is handler
        harness.assert_same_weights(model, lit_seq.load(tmp_path))
        first = _loss(model)
        trainer(max_epochs=1).fit(model, data)
        assert _loss(model) < first

    _in_notebook(cell)


def test_the_same_trainer_goes_on_to_its_budget_after_an_interruption(tmp_path):
    def cell():
        model, data = harness.toy_language()
        callbacks = [lit_seq.RunFolder(tmp_path), lit_seq.MovingAverage(), harness.signal_at(3, signal.SIGINT)]
        trainer = toys.trainer(max_steps=8, callbacks=callbacks)
        trainer.fit(model, data)
        assert trainer.global_step == 3
        trainer.fit(model, data)
        assert harness.validated_steps(tmp_path) == list(range(1, 9))

    _in_notebook(cell)


def test_a_mistake_on_forked_ranks_is_raised_as_itself():
    def cell():
        with pytest.raises(lit_seq.UserError, match=r"missing\.txt"):
            _forking(max_steps=1).fit(toys.language_model(), toys.text_data(train="missing.txt"))

    _in_notebook(cell)


def test_a_kernel_is_a_notebook_but_a_program_that_starts_one_is_not():
    cell = nbformat.v4.new_code_cell("from lit_seq.errors import in_notebook\nin_notebook()")
    NotebookClient(nbformat.v4.new_notebook(cells=[cell]), timeout=200).execute()
    assert cell.outputs[-1].data["text/plain"] == "True"
    assert "ipykernel" in sys.modules
    assert not in_notebook()


def _write_toy_corpora():
    files = {"ptb/ptb.train.txt": toys.lines(200), "ptb/ptb.valid.txt": ["ant"]}
    for name, count in (("train", 60), ("val", 2), ("test_2016_flickr", 5)):
        files[f"multi30k/{name}.de"], files[f"multi30k/{name}.en"] = zip(*toys.pairs(count, count), strict=True)
    for name, lines in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("\n".join(lines) + "\n")


def _execute(notebook):
    """Run every cell, and return the variables, the cells' values and the printed text.

    This is the shell that a kernel runs. A kernel of its own would spend most of the test on importing torch.
    """
    shell, shown = InteractiveShell.instance(), []
    lit_seq.download = Path
    with capture_output(display=False) as captured:
        for cell in nbformat.read(notebook, as_version=4).cells:
            if cell.cell_type == "code":
                result = shell.run_cell(re.sub(r"^steps = \d+", "steps = 2", cell.source, flags=re.M))
                result.raise_error()
                if result.result is not None:
                    shown.append(result.result)
    return SimpleNamespace(**shell.user_ns, shown=shown, printed=captured.stdout)


def _rendered(value, kind="text/html"):
    return InteractiveShell.instance().display_formatter.format(value)[0][kind]


def _check_report(report, *runs):
    page = html.unescape(re.fullmatch('<iframe sandbox srcdoc="(.*?)".*', _rendered(report), re.S)[1])
    assert re.findall("<h3>(.*)</h3>", page) == list(runs) and "<svg" in page
    page = re.sub("</?strong>", "", page)
    assert re.search(r"<th>val_bleu</th>" + r"\s*<td>[\d.]+ <small>at step [12]</small></td>" * len(runs), page)


def _check_translator(notebook):
    translations, nbest, table, (confidence, words), report = notebook.shown
    model = lit_seq.load("runs/translator")
    assert translations == model.translate(["Ein Hund läuft über die Wiese.", "Zwei Kinder spielen am Strand."])
    assert len(set(nbest)) == 3 and nbest == sorted(nbest, key=lambda each: -each[1])
    assert nbest[0][0] == model.translate(["Eine Frau liest ein Buch."])[0]
    _, (figure, text) = re.findall(r"<tr><td>(.*?)</td><td.*?>(.*?)</td></tr>", _rendered(table))
    assert 0 < confidence < 1 and figure == f"{confidence:.2f}"
    doubted = [word["text"] for word in words if word["confidence"] < 0.5]
    assert doubted and [html.unescape(word) for word in re.findall("<mark.*?>(.*?)</mark>", text)] == doubted
    _check_report(report, "runs/translator")


def _check_few_pairs(notebook):
    report, (forwards, backwards) = notebook.shown
    _check_report(report, "runs/pairs", "runs/back-translated")
    model = lit_seq.load("runs/back-translated")
    assert forwards == model.translate(["Ein Hund läuft über die Wiese."], to="en")
    assert backwards == model.translate(["Two children play on the beach."], to="de")


def _check_language_model(notebook):
    assert re.search(r"^the company said\s+\w", notebook.printed, re.M)
    rows = re.findall(r"^([12])  (\w+) +(\d+\.\d)$", notebook.printed, re.M)
    assert " ".join(word for _, word, _ in rows) == "the companies are growing the companies is growing"
    bits = [float(row[2]) for row in rows]
    assert min(bits) > 0 and bits[:2] == bits[4:6]  # the two lines begin alike


def _check_experiment(notebook):
    baseline, changed = notebook.models.values()
    assert len(baseline) == len(changed) == 3
    harness.assert_same_weights(baseline[0], notebook.train(1, [notebook.LossTruncation(drop=0)]))
    for first, second in itertools.combinations(baseline + changed, 2):  # both the seed and the add-on matter
        assert not torch.equal(first.embeddings.target.weight, second.embeddings.target.weight)

    nll = torch.tensor([[2.0, 2.0], [3.0, 0.0], [1.0, 0.0]])  # the second pair is the worst per token, but not in sum
    batch, output = SimpleNamespace(mask=nll > 0), SimpleNamespace(hidden=None)
    step = SimpleNamespace(passes=1, batch=batch, output=output, nll=lambda _: nll)
    assert notebook.LossTruncation().weights(step).tolist() == [[1, 1], [0, 0], [1, 0]]

    (table,) = notebook.shown
    rows = re.findall(r"^\| chrF \| (.*) \| (.*) \| (.*) \| (.*) \|$", _rendered(table, "text/markdown"), re.M)
    references = [Path("multi30k/test_2016_flickr.en").read_text().splitlines()]
    for (name, each, spread, _), group in zip(rows, ["baseline", "loss truncation"], strict=True):
        scores = [sacrebleu.corpus_chrf(lines, references).score for lines in notebook.translations[group]]
        assert name == group and each == ", ".join(f"{score:.2f}" for score in scores) and len(set(scores)) > 1
        assert spread == f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"
    assert [row[-1] for row in rows] == ["", f"{notebook.results['loss truncation']['chrf'].p_value:.3f}"]


_CHECKS = {
    "experiment": _check_experiment,
    "few-pairs": _check_few_pairs,
    "language-model": _check_language_model,
    "translator": _check_translator,
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    _write_toy_corpora()
    _in_notebook(lambda: _CHECKS[path.stem](_execute(path)))
