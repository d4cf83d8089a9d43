import gzip
import json
import os
import sys
import threading
import tracemalloc
from subprocess import PIPE, Popen

import pytest

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from lit_seq.readers.lines import MAX_INPUT_LINE
from tests import toys

pytestmark = pytest.mark.filterwarnings("ignore:.*also occur in training", "ignore:Lines longer than")

AWKWARD = [
    "ant",
    "",
    " \t",
    "\u200b",
    "a\rb",
    "\x00\x1b[0m",
    "x\u2028y\x85z\x0c",
    "猫 😀",
    "</s> <pad>",
    "bee " * 50,
    "cat",
]


def test_any_input_line_gives_one_output_line(command, models, tmp_path):
    (tmp_path / "targets").write_bytes("\n".join(AWKWARD).encode())
    translated = command("translate", models.translator, given=AWKWARD)
    assert [bool(line) for line in translated] == [True, False, False, False, *[True] * 7]
    assert (translated[0], translated[-1]) == ("ANT", "CAT")
    for arguments in ([models.lm], [models.lm, "--stream"], [models.translator, "--target", "targets"]):
        assert len(list(map(json.loads, command("score", *arguments, given=AWKWARD)))) == len(AWKWARD)


def test_empty_input_gives_empty_output(command, models):
    assert command("translate", models.translator) == command("score", models.lm) == []


def test_lines_keep_their_places_over_several_blocks(command, models, copy_model):
    lines = ["" if number % 4 == 1 else line for number, line in enumerate(toys.lines(4200, longest=2))]
    alone = {line: copy_model.translate([line], beam=1)[0] for line in set(lines)}
    assert len(set(alone.values())) > 50
    assert command("translate", models.translator, "--beam", 1, given=lines) == [alone[line] for line in lines]


@pytest.mark.parametrize(
    "saved", [b"\xef\xbb\xbfant\r\n\r\nbee", "ant\n\nbee\n".encode("utf-16"), gzip.compress(b"ant\r\rbee\r", mtime=0)]
)
def test_input_may_be_saved_in_any_way(command, models, tmp_path, saved):
    (tmp_path / "in").write_bytes(saved)
    assert command("translate", models.translator, "-i", "in", "-o", "out") == []
    assert (tmp_path / "out").read_bytes() == b"ANT\n\nBEE\n"
    assert command("translate", models.translator, given=saved) == ["ANT", "", "BEE"]


def test_nbest_lists_have_a_fixed_size_in_both_formats(command, models, copy_model):
    lines = ["ant bee", "", "cat"]
    found = list(map(json.loads, command("translate", models.translator, "--nbest=2", "--format=jsonl", given=lines)))
    assert found == copy_model.search(lines, nbest=2)
    assert found[0].keys() == {"text", "score", "log_prob", "tokens", "nbest"}
    texts = command("translate", models.translator, "--nbest=2", given=lines)
    assert texts == [each["text"] for best in found for each in best["nbest"]]
    assert texts[::2] == ["ANT BEE", "", "CAT"]


def test_score_and_generate_give_what_python_gives(command, models):
    model, lines = lit_seq.load(models.lm), toys.lines(3)
    for flags in ([], ["--stream"]):
        assert list(map(json.loads, command("score", models.lm, *flags, given=lines))) == model.score(
            lines, bool(flags)
        )
    sampled = command("generate", models.lm, "--prompt=ant", "--max-tokens=9", "--top-k=3", "--top-p=0.9", "--seed=4")
    assert sampled == model.generate("ant", 9, top_k=3, top_p=0.9, seed=4).split("\n")
    assert command("generate", models.lm, "--greedy") == model.generate(temperature=0).split("\n")


@pytest.mark.parametrize(("sources", "targets"), [("ant\n\n\n", "ANT\n"), ("ant\n", "ANT\n\n\n")])
def test_a_side_to_score_may_end_in_extra_blank_lines(command, models, tmp_path, sources, targets):
    (tmp_path / "targets").write_text(targets)
    scores = command("score", models.translator, "--target", "targets", given=sources.encode())
    assert len(scores) == sources.count("\n")


@pytest.mark.parametrize(
    ("arguments", "given", "cause"),
    [
        ("translate {translator}", b"ant\n\xe9\n", r"line 2: .*--encoding"),
        ("translate {translator}", b"ant\n" + b"a" * (MAX_INPUT_LINE + 1), "line 2: longer than the limit"),
        ("translate {translator} --nbest 9", b"", "Raise the beam"),
        ("translate {translator} -i missing", b"", "missing: not found"),
        ("translate {translator} -i .", b"", "is a folder"),
        ("translate {translator} -i two -o two", b"", "also an input"),
        ("translate {translator} -o missing/out", b"", "Cannot write"),
        ("translate {lm}", b"", "cannot translate"),
        ("translate missing", b"", "missing: not found"),
        ("generate {translator}", b"", "cannot generate"),
        ("score {lm} --target two", b"", "is for translators"),
        ("score {translator}", b"", "--target FILE"),
        ("score {translator} --target two --stream", b"", "is for language models"),
        ("score {translator} --target two -o out", b"a\n", "has 1 lines but two has 2"),
        ("score {translator} --target two -o out", b"a\nb\nc\n", "has 3 lines but two has 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_refused_with_the_cause_and_write_no_file(command, models, tmp_path, arguments, given, cause):
    (tmp_path / "two").write_text("a\nb\n")
    with pytest.raises(UserError, match=cause):
        command(*(word.format_map(vars(models)) for word in arguments.split()), given=given)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"two": "a\nb\n"}


@pytest.mark.parametrize("name", ["translate", "score"])
def test_more_lines_take_no_more_memory(command, models, tmp_path, monkeypatch, name):
    monkeypatch.setattr("lit_seq.readers.lines._CHUNK", 4096)
    monkeypatch.setattr("lit_seq.readers.lines.MAX_INPUT_LINE", 20_000)
    model, peaks = lit_seq.load(models.translator if name == "translate" else models.lm), []
    module = "translation.translation_commands" if name == "translate" else "cli.core_commands"
    monkeypatch.setattr(f"lit_seq.{module}.load_model", lambda *_: model)
    for count in (100, 100, 1000):
        (tmp_path / "in").write_text(f"ant {' ' * 500}\n" * count)
        tracemalloc.start()
        command(name, "model", "-i", "in", "-o", "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 200_000  # holding the 900 further lines would take 500 kB


def test_a_typed_line_is_answered_at_once_and_a_closed_pipe_ends_quietly(models):
    arguments = [sys.executable, "-m", "lit_seq", "translate", models.translator, "--device", "cpu"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with Popen(arguments, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=buffered) as process:
        watchdog = threading.Timer(300, process.kill)
        watchdog.start()
        try:
            for line in (b"ant\n", b"\n", b"bee cat\n"):
                process.stdin.write(line)
                assert process.stdout.readline() == line.upper()
            process.stdout.close()
            process.stdin.write(b"dog\n")
            assert (process.stderr.read(), process.wait()) == (b"", 0)
        finally:
            watchdog.cancel()


def test_a_prepared_corpus_trains_from_one_command_and_gives_joined_text(command, tmp_path):
    (tmp_path / "corpus.no").write_text("god mor@@ gen\n" * 9)
    (tmp_path / "corpus.en").write_text("good mor@@ ning\n" * 9)
    data = ["--data.train=corpus", "--data.valid=corpus", "--data.source", "no", "--data.target=en"]
    model = ["--model.network", json.dumps(toys.transformer().describe()), "--data.tokenizer=Words"]
    run(["fit", "--config=translation/tiny", *data, *model, "--trainer.max_steps=1", "--out=run"])
    translations = command("translate", "run", "--beam=20", "--nbest=20", given=["god mor@@ gen"])
    assert "mor" in "".join(translations)
    assert "@@" not in "".join(translations)


def test_translate_takes_an_ensemble_prefixes_and_confidence(command, models, tmp_path):
    (tmp_path / "starts").write_text("HEN\n\n")
    arguments = ("translate", models.translator, models.translator, "--prefixes", "starts", "--confidence")
    with pytest.warns(UserWarning, match="without dropout"):
        forced, free = (line.split("\t") for line in command(*arguments, given=["ant bee", "cat"]))
        (entry,) = map(json.loads, command(*arguments[:2], "--confidence", "--format=jsonl", given=["cat"]))
    assert forced[1].startswith("HEN") and free == [f"{entry['confidence']:.3f}", "CAT"]
    assert float(forced[0]) < float(free[0]) and entry["words"][0]["text"] == "CAT"
    with pytest.raises(UserError, match="has 3 lines but starts has 2"):
        command(*arguments[:-1], given=["ant"] * 3)
