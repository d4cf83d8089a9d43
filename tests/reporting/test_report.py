import re
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from lightning.pytorch.loggers import CSVLogger

import lit_seq
from lit_seq.cli.main import run
from tests import toys
from tests.runs import harness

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
    harness.fit(folders[0], hostile(lit_seq.SelfPacedTranslator), max_steps=3, samples=True)
    harness.stop_at(2, folders[1], hostile(lit_seq.Translator, dropout=0.25), max_steps=9, samples=True)
    harness.fit(folders[2], harness.toy_language, max_steps=2, samples=True)
    with (folders[1] / "metrics.csv").open("a") as file:
        file.write("3,0,0.")
    run(["report", *map(str, folders), "-o", str(tmp_path / "page.html")])
    page = (tmp_path / "page.html").read_text()
    parsed = Parsed(page)
    assert {"svg", "mark", "path"} <= set(parsed.tags) and not {"script", "b", "link", "img"} & set(parsed.tags)
    assert parsed.text.count(HOSTILE) == 4 and not re.search("https?:", page)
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
    assert [words[0] for words in others] == ["val_bleu", name, name]


def test_a_logger_that_takes_text_gets_the_samples_escaped(tmp_path):
    texts = []

    class Board(CSVLogger):
        experiment = SimpleNamespace(add_text=lambda *entry: texts.append(entry), save=lambda: None)

        def log_metrics(self, *_, **__): ...

        def log_hyperparams(self, *_): ...

    toys.trainer(max_steps=2, logger=Board(tmp_path)).fit(*hostile(lit_seq.Translator)())
    assert [(tag, step) for tag, _, step in texts] == [("samples", 1), ("samples", 2)]
    assert not set("<*") & set(texts[0][1]) and HOSTILE in Parsed(texts[0][1] + " ").text
