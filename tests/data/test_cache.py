import pytest

from lit_seq import UserError
from lit_seq.data.cache import cached, hash_of
from tests.runs import harness


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LIT_SEQ_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def _ask(inputs, log):
    def write(entry):
        with log.open("a") as file:
            file.write("w")
        (entry / "value").write_text(str(inputs))

    return cached("test", inputs, write) / "value"


def test_an_entry_is_written_once_however_many_ask(tmp_path):
    assert harness.on_ranks(3, lambda: _ask(1, tmp_path / "log").read_text()) == ["1"] * 3
    assert _ask(2, tmp_path / "log").read_text() == "2"
    assert (tmp_path / "log").read_text() == "ww"


def test_a_new_layout_prepares_the_data_anew_and_keeps_the_hashes_of_checkpoints(tmp_path, monkeypatch):
    assert _ask(1, tmp_path / "log").parent.name != f"test-{hash_of(1)}"  # as release 0.1.0 named it
    before = hash_of(1)
    monkeypatch.setattr("lit_seq.data.cache._LAYOUT", -1)
    _ask(1, tmp_path / "log")
    assert ((tmp_path / "log").read_text(), hash_of(1)) == ("ww", before)


def test_a_failed_write_leaves_nothing(folder):
    with pytest.raises(ZeroDivisionError):
        cached("test", 1, lambda entry: (entry / "value").write_text("half") / 0)
    assert not [path for path in folder.iterdir() if path.is_dir()]


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("")])
def test_an_entry_that_has_lost_content_is_made_again(damage, tmp_path):
    damage(_ask(1, tmp_path / "log"))
    assert _ask(1, tmp_path / "log").read_text() == "1"


def test_a_host_that_the_lock_does_not_reach_may_finish_first(tmp_path, monkeypatch):
    def overtaken(entry):
        (entry / "value").write_text("slow")
        monkeypatch.setattr("socket.gethostname", lambda: "other")
        monkeypatch.setattr("lit_seq.data.cache.FileLock", lambda _: (tmp_path / "no-lock").open("w"))
        _ask(1, tmp_path / "log")

    assert (cached("test", 1, overtaken) / "value").read_text() == "1"


def test_an_unusable_folder_names_the_variable(folder, tmp_path):
    folder.write_text("a file")
    with pytest.raises(UserError, match="Set LIT_SEQ_CACHE"):
        _ask(1, tmp_path / "log")
