import csv
import functools
import re
import shutil
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from lightning.pytorch.loggers import CSVLogger

import lit_seq
from lit_seq.cli.main import run
from lit_seq.scoring.corpus_metrics import welch
from tests import toys
from tests.runs import harness
from tests.serving.test_page import browser  # noqa: F401

HOSTILE = '<script>alert("x")</script> & *a*|b'


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def hostile(kind, **network):
    return lambda: (kind(toys.transformer(**network)), toys.pair_data(valid=[(HOSTILE, HOSTILE)]))


def test_a_page_shows_finished_and_unfinished_runs_and_keeps_their_text_as_text(tmp_path):
    folders = [tmp_path / name for name in ("<b>paced", "plain", "lm")]
    paced = functools.partial(lit_seq.SelfPacedTranslator, pacing=lit_seq.SelfPacing())
    harness.fit(folders[0], hostile(paced), max_steps=3, samples=True)
    harness.stop_at(2, folders[1], hostile(lit_seq.Translator, dropout=0.25), max_steps=9, samples=True)
    harness.fit(folders[2], harness.toy_language, max_steps=2, samples=True)
    with (folders[1] / "metrics.csv").open("a") as file:
        file.write("3,0,0.")
    run(["report", *map(str, folders), "-o", str(tmp_path / "page.html")])
    page = (tmp_path / "page.html").read_text()
    parsed = Parsed(page)
    assert {"svg", "mark", "path"} <= set(parsed.tags) and not {"script", "b", "link", "img"} & set(parsed.tags)
    assert parsed.text.count(HOSTILE) >= 4 and not re.search("https?:", page)
    assert all(text in parsed.text for text in ("model.network.dropout", "standard deviation", "Generated", "val_bleu"))
    assert "model.optimizer.lr" not in parsed.text
    assert "model.optimizer.lr" in lit_seq.report(folders[0])
    assert Parsed(lit_seq.report(folders)._repr_html_()).tags == ["iframe"]


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(lit_seq.UserError, match="holds no metrics"):
        lit_seq.report(tmp_path)


def test_a_chart_spans_its_values_and_the_table_has_the_best(tmp_path):
    name = r"val_$\frac$<i>"
    (tmp_path / "metrics.csv").write_text(f"step,seconds,val_bleu,{name}\n1000,1,10,7\n2000,2,30,nan\n3000,3,20,5\n")
    page = lit_seq.report(tmp_path)
    assert f"val_bleu 30 at step 2,000 {name} 5 at step 3,000" in " ".join(Parsed(page).text.split())
    by_step, *others = (Parsed(figure).text.split() for figure in re.findall("<figure>.*?</figure>", page, re.S))
    assert {"val_bleu", "step", "0", "3000", "10", "30", str(tmp_path)} <= set(by_step)
    assert [words[0] for words in others] == ["val_bleu", name]


def two_way_run(folder, bleu, lr):
    """A run of both directions, whose `val_bleu` repeats the forward one's."""
    folder.mkdir(parents=True)
    scores = [f"val_{way}{name}" for way in ("", "de-en_", "en-de_") for name in ("bleu", "chrf", "exact", "cer")]
    rows = [["step", "seconds", "lr", "train_loss", "val_loss", "val_perplexity", *scores]]
    for step in (1, 2):
        forwards = [bleu * step / 2, 50 + step, 0.0123 * step, 0.5 / step]
        backwards = [value / 2 for value in forwards]
        rows.append([600_000 * step, 9000 * step, lr / step, 3 / step, bleu / 9, 123_456, *forwards * 2, *backwards])
    (folder / "metrics.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    (folder / "config.yaml").write_text(f"model: {{optimizer: {{lr: {lr}}}}}")
    return folder


def test_the_comparison_comes_first_with_the_best_marked_and_no_repeats(tmp_path):
    page = lit_seq.report([two_way_run(tmp_path / "a", 30, 0.001), two_way_run(tmp_path / "b", 36, 0.002)])
    assert re.findall("<h2>(.*)</h2>", page) == ["Best scores", "Settings that differ", "Curves"]
    assert re.findall("<strong>(.*?)</strong>", page) == ["36", "18", "3.333"]  # ties have no best
    assert "val_en-de_bleu" in page and "val_de-en" not in page
    assert page.partition("<details>")[0].count("<svg") == 4


def test_the_table_is_written_as_csv_or_latex(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, bleu in {"a1": 30, "a2": 32, "b1": 35, "b2": 39}.items():
        two_way_run(tmp_path / name, bleu, 0.001)
    (tmp_path / "lm").mkdir()
    (tmp_path / "lm" / "metrics.csv").write_text("step,seconds,val_loss\n1,1,2\n")
    groups = ["--group", "=base", "a1", "a2", "--group", "[50% & _new_]", "b1", "b2", "--group", "other", "lm"]
    for name in ("table.csv", "table.tex"):
        run(["report", *groups, "-o", name])
    base, new, other = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (base["group"], base["val_bleu_p"], other["val_bleu"], other["val_loss"]) == ("'=base", "", "", "2.000000")
    found = [float(new[name]) for name in ("val_bleu", "val_bleu_sd", "val_bleu_p")]
    assert found == pytest.approx([37, 8**0.5, welch([30, 32], [35, 39])], abs=1e-6)
    rows = (tmp_path / "table.tex").read_text().splitlines()
    assert rows[5].startswith(r"{[}50\% \& \_new\_] & $\mathbf{37.00} \pm 2.83$ & ")
    assert rows[6].startswith("other & -- & ")
    assert lit_seq.report(["a1", "b1"], "csv").splitlines()[2].startswith("b1,35.000000,52.000000,")


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and chromedriver")
def test_nothing_is_cut_on_a_phone(browser, tmp_path):  # noqa: F811
    runs = [two_way_run(tmp_path / f"{'long-name-' * 4}{n}", 30 + n, round(1.25e-5 * n, 9)) for n in range(1, 6)]
    (tmp_path / "page.html").write_text(lit_seq.report(runs).replace("<details>", "<details open>"), "utf-8")
    screen = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get((tmp_path / "page.html").as_uri())
    script = """
        const box = element => element.getBoundingClientRect(), all = query => [...document.querySelectorAll(query)];
        const within = (inner, outer) => inner.left >= outer.left && inner.right <= outer.right;
        const lines = node => { const r = new Range(); r.selectNodeContents(node); return r.getClientRects().length };
        return [
            ...all("svg text").filter(text => !within(box(text), box(text.ownerSVGElement))),
            ...all("td, th, svg").filter(cell => box(cell).right > 320),
            ...all("td").filter(cell => cell.firstChild && lines(cell.firstChild) > 1),
        ].map(element => element.textContent)"""
    assert browser.execute_script(script) == []


def test_a_logger_that_takes_text_gets_the_samples_escaped(tmp_path):
    texts = []

    class Board(CSVLogger):
        experiment = SimpleNamespace(add_text=lambda *entry: texts.append(entry), save=lambda: None)

        def log_metrics(self, *_, **__): ...

        def log_hyperparams(self, *_): ...

    toys.trainer(max_steps=2, logger=Board(tmp_path)).fit(*hostile(lit_seq.Translator)())
    assert [(tag, step) for tag, _, step in texts] == [("samples", 1), ("samples", 2)]
    assert not set("<*") & set(texts[0][1]) and HOSTILE in Parsed(texts[0][1] + " ").text


@pytest.mark.parametrize(("losses", "bold"), [((2.00001, 2.00002, 3), 2), ((2.00001, 2.00002), 0), ((2, 2.01, 3), 1)])
def test_scores_that_read_the_same_are_bold_together(tmp_path, losses, bold):
    folders = [tmp_path / str(loss) for loss in losses]
    for folder, loss in zip(folders, losses, strict=True):
        folder.mkdir()
        (folder / "metrics.csv").write_text(f"step,seconds,val_loss\n1,1,{loss}\n")
    assert lit_seq.report(folders).count("<strong>2") == lit_seq.report(folders, "tex").count("mathbf") == bold
