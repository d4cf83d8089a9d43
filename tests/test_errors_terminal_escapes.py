import os
import sys
import unicodedata

import pytest

from lit_seq import RunError, UserError
from lit_seq.cli.main import run
from lit_seq.cli.streams import line_writer
from lit_seq.errors import printable, say, warn
from lit_seq.scoring.confidence import HighlightedLine
from lit_seq.translation.translation_commands import _as_text

RAW, SHOWN = "a\x1b[2J\r\x9bb", r"a\x1b[2J\r\x9bb"


def test_only_control_characters_change():
    characters = list(map(chr, range(0x3000)))
    controls = {char for char in characters if unicodedata.category(char) == "Cc"} - set("\t\n") | set("\u202d\u202e")
    assert {char for char in characters if printable(char) != char} == controls
    assert printable("".join(controls)).isprintable()


def test_notes_warnings_and_errors_are_escaped(capsys):
    say(RAW)
    assert capsys.readouterr().err == f"{SHOWN}\n"
    with pytest.warns(UserWarning) as caught:
        warn(RAW)
    assert str(caught[0].message) == str(UserError(RAW)) == str(RunError(RAW)) == SHOWN


def writing_to(name):
    return line_writer(name or "-", "text")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_our_colours_and_no_others():
    doubted = {"text": RAW, "confidence": 0.25, "words": [{"text": RAW, "confidence": 0.25}]}
    screen, terminal = os.openpty()
    with writing_to(os.ttyname(terminal)) as write:
        write([RAW, HighlightedLine.of(doubted), _as_text(doubted, highlights=True), "end"])
    shown = b""
    while not shown.endswith(b"end\r\n"):
        shown += os.read(screen, 1000)
    os.close(screen), os.close(terminal)
    assert shown.decode().split("\r\n")[:3] == [SHOWN, SHOWN, f"0.250\t\x1b[4;33m{SHOWN}\x1b[0m"]


def test_files_and_pipes_get_the_very_bytes(tmp_path, capsysbinary):
    for name in (str(tmp_path / "out"), None):
        with writing_to(name) as write:
            write([RAW])
    assert (tmp_path / "out").read_bytes() == capsysbinary.readouterr().out == f"{RAW}\n".encode()


def test_the_table_of_compare_escapes_names_and_stays_aligned(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in (f"{RAW}\n", "b"):
        (tmp_path / name).write_text("a b c d\n")
    run(["compare", f"{RAW}\n", "b", "-r", "b", "--samples=2"])
    _, first, second, *_ = capsys.readouterr().out.split("\n")
    assert first.startswith(SHOWN) and first.index("±") == second.index("±")
