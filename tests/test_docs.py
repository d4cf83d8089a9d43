"""The manual builds, and its README, tutorials and guide to extending run as written, at toy size.

Examples that are as release 0.2.0 showed them are left to `promises/test_manual.py`.
"""

import pkgutil
import re
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

from lit_seq.cli.main import run
from tests import toys
from tests.promises.manual import frozen, shell

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
FOLLOWED = [ROOT / "README.md", DOCS / "how-to" / "extending.md", *sorted(DOCS.glob("tutorials/*.md"))]
SMALL = ["--trainer.max_steps=2", "--trainer.val_check_interval=2", "--trainer.devices=1"]


@pytest.fixture
def corpora(tmp_path, monkeypatch):
    """Work in an empty folder, with toy text where `download` would put the real one."""
    monkeypatch.chdir(tmp_path)
    files = {"text.txt": toys.lines(200), "data/ptb/ptb.train.txt": toys.lines(200), "data/ptb/ptb.valid.txt": ["ant"]}
    for name, count in (("train", 60), ("val", 2), ("test_2016_flickr", 3)):
        files[f"data/multi30k/{name}.de"], files[f"data/multi30k/{name}.en"] = zip(
            *toys.pairs(count, count), strict=True
        )
    files["labels.tsv"] = [f"{line}\t{'yes' if 'cat' in line else 'no'}" for line in toys.lines(200)]
    files["pairs.tsv"] = ["en\tyo", *map("\t".join, toys.pairs(60))]
    for name, lines in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("\n".join(lines) + "\n")


def follow(text, known):
    """Run each section that has a block which is not among the `known` ones."""
    for section in re.split(r"^## ", text, flags=re.M):
        blocks = re.findall(r"^```(\w+)\n(.*?)^```", section, re.S | re.M)
        if any(block not in known for _, block in blocks):
            for language, block in blocks:
                run_block(language, block)


def run_block(language, block):
    """Save a block that names a file, or run its Python or its `lit-seq` commands."""
    if re.match(r"# \w+\.\w+\n", block):
        shell.save(block)
    elif language == "python":
        exec(re.sub(r"max_epochs=\d+", "max_steps=2", block), {})
    elif language == "bash":
        for words in shell.command_lines(unrolled(block)):
            is_ours = words[0] in ("lit-seq", "echo") and words[1] not in ("download", "serve")
            if is_ours or words[:2] == ["python", "-c"]:
                shell.run_line(words)


def unrolled(block):
    """Replace each of the shell's `for` loops by a copy of its body for each value."""

    def copies(loop):
        variable, values, body = loop.groups()
        return "".join(body.replace(f"${variable}", value) for value in values.split())

    return re.sub(r"^for (\w+) in ([\w ]+); do\n(.*?)^done\n", copies, block, flags=re.S | re.M)


@pytest.mark.parametrize("page", FOLLOWED, ids=lambda page: page.name)
def test_new_and_changed_examples_run(corpora, page):
    released = frozen.PAGES[page.stem]["examples"] if page.stem in frozen.PAGES else {}
    follow(page.read_text("utf-8"), released.values())


def test_a_changed_example_is_run_with_the_rest_of_its_section(corpora):
    first, second, third = (f"open('order', 'a').write('{digit}')\n" for digit in "123")
    text = f"```python\n{first}```\n## Next\n```python\n{second}```\n```python\n{third}```\n"
    follow(text, known=[first, second])
    assert Path("order").read_text() == "23"


def test_tensorboard_gets_scores_and_samples(corpora):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logger = ["--trainer.logger=TensorBoardLogger", "--trainer.logger.save_dir=logs"]
    run(["fit", "--config=lm/tiny", "--data.train=text.txt", *logger, *SMALL])
    tags = EventAccumulator("logs/lightning_logs/version_0").Reload().Tags()
    assert "val_perplexity" in tags["scalars"] and tags["tensors"] == ["samples/text_summary"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_walks_through_the_code_name_real_files_and_functions():
    steps = re.findall(r"^\|.*\| `([\w/]+)\.py` \| (.*) \|$", (DOCS / "architecture.md").read_text("utf-8"), re.M)
    assert steps
    for file, functions in steps:
        for function in re.findall("`(.*?)`", functions):
            pkgutil.resolve_name(f"lit_seq.{file.replace('/', '.')}:{function}")


def test_the_site_builds_without_a_warning_and_loads_nothing_from_the_network(tmp_path):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path), strict=True))
    for page in tmp_path.rglob("*.html"):
        assert not re.findall(r'<(?:script|link|img)[^>]*="(?:https?:)?//.*', page.read_text("utf-8")), page
    commands, api = ((tmp_path / "reference" / f"{name}.html").read_text("utf-8") for name in ("commands", "python"))
    assert "--length-penalty" in commands and "translation/plain" in commands
    assert 'id="translatorsearch"' in api and "dropout_warmup" in api
