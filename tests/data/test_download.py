"""`download`, against a server on the loopback interface."""

import gzip
import hashlib
import io
import os
import re
import shlex
import tarfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from lit_seq.data.download import MIRROR_VARIABLE, catalogue, download
from lit_seq.errors import UserError

GERMAN = "Ein Hund läuft.\n".encode() * 10_000  # several chunks
ENGLISH = b"A dog runs.\n" * 10_000


class Server(ThreadingHTTPServer):
    """Serves `files`. With a `fault`, it sends half of a file, then stalls or hangs up."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {"/toy/de.gz": gzip.compress(GERMAN), "/toy/en": ENGLISH}
        self.requests: list[str] = []
        self.fault: str | None = None
        self.finished = threading.Event()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self.server.requests.append(self.path)
        if (content := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if self.server.fault else content)
        if self.server.fault == "stall":
            self.server.finished.wait(10)

    def log_message(self, format: str, *args: object) -> None:
        pass


def describe(name: str, remote: str, content: bytes) -> dict[str, str]:
    return {"name": name, "remote": remote, "sha256": hashlib.sha256(content).hexdigest()}


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def server(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Iterator[Server]:
    """Send every download to a local server, which has the corpus `toy`."""
    files = (describe("train.de", "de.gz", GERMAN), describe("train.en", "en", ENGLISH))
    flags = {"train": "train", "source": "de", "target": "en"}
    toy = catalogue()["multi30k"] | {"location": "toy", "files": files, "data": flags}
    with Server() as server:
        monkeypatch.setitem(catalogue(), "toy", toy)
        monkeypatch.setenv(MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_files_arrive_uncompressed_in_the_default_folder() -> None:
    assert download("toy") == Path("data/toy")
    assert contents(Path("data/toy")) == {"train.de": GERMAN, "train.en": ENGLISH}


def test_files_have_the_permissions_of_any_new_file() -> None:
    Path("plain").touch()
    assert {path.stat().st_mode for path in download("toy").iterdir()} == {Path("plain").stat().st_mode}


def test_prints_licence_credit_and_a_command_that_a_shell_splits_rightly(capsys: pytest.CaptureFixture[str]) -> None:
    download("toy", "my corpus")
    printed = capsys.readouterr()
    assert not printed.out
    assert catalogue()["toy"]["licence"] in printed.err
    assert catalogue()["toy"]["credit"] in printed.err
    assert shlex.split(printed.err.splitlines()[-1]) == [
        *("lit-seq", "fit", "--config", "translation/auto", "--data.train", str(Path("my corpus/train"))),
        *("--data.source", "de", "--data.target", "en", "--out", "runs/toy"),
    ]


def test_language_pairs_are_printed_as_one_argument_with_their_folder(capsys: pytest.CaptureFixture[str]) -> None:
    catalogue()["toy"]["data"] = {"pairs": [{"source": "de", "target": "no", "train": "de/train"}]}
    folder = download("toy", "Zoë's {corpus}, 1")
    flag, pairs = shlex.split(capsys.readouterr().err.splitlines()[-1])[4:-2]
    assert flag == "--data.pairs"
    assert yaml.safe_load(pairs) == [{"source": "de", "target": "no", "train": str(folder / "de/train")}]


def serve_archive(server: Server, remote: str, members: dict[str, bytes]) -> None:
    """Make `toy` the members `de` and `en` of an archive, to be saved in a subfolder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    server.files[f"/toy/{remote}"] = packed.getvalue()
    catalogue()["toy"]["files"] = [
        describe("dev/a.de", remote, GERMAN) | {"member": "de"},
        describe("dev/a.en", remote, ENGLISH) | {"member": "en"},
    ]


@pytest.mark.parametrize("remote", ["all.tar.gz", "all.tgz"])
def test_an_archive_is_fetched_once_and_only_the_catalogues_names_are_written(server: Server, remote: str) -> None:
    serve_archive(server, remote, {"./de": GERMAN, "inner/en": ENGLISH, "../other": b"unused"})
    download("toy", "out")
    assert {path.as_posix() for path in Path().rglob("*")} == {"out", "out/dev", "out/dev/a.de", "out/dev/a.en"}
    assert contents(Path("out/dev")) == {"a.de": GERMAN, "a.en": ENGLISH}
    assert server.requests == [f"/toy/{remote}"]


def test_a_missing_member_and_a_damaged_archive_are_reported(server: Server) -> None:
    serve_archive(server, "all.tgz", {"de": GERMAN})
    with pytest.raises(UserError, match=r"all\.tgz does not match.*dev/a\.en was not saved"):
        download("toy")
    server.files["/toy/all.tgz"] = gzip.compress(ENGLISH)
    with pytest.raises(UserError, match=r"Cannot download .*all\.tgz"):
        download("toy")


def test_escape_codes_in_the_folders_name_are_not_printed(capsys) -> None:
    download("toy", "a\x1b[2Jb")
    printed = capsys.readouterr().err
    assert r"a\x1b[2Jb" in printed and "\x1b[2J" not in printed


def test_only_missing_files_are_fetched(server: Server, tmp_path: Path) -> None:
    (tmp_path / "train.de").write_bytes(GERMAN)
    download("toy", tmp_path)
    download("toy", tmp_path)
    assert server.requests == ["/toy/en"]


@pytest.mark.parametrize("mine", [b"my own text\n", ENGLISH.upper()], ids=["other size", "same size"])
def test_a_different_file_is_kept_and_stops_the_download(server: Server, tmp_path: Path, mine: bytes) -> None:
    (tmp_path / "train.en").write_bytes(mine)
    with pytest.raises(UserError, match=r"train\.en already exists"):
        download("toy", tmp_path)
    assert contents(tmp_path) == {"train.en": mine}
    assert not server.requests


@pytest.mark.parametrize("sent", [ENGLISH.upper(), ENGLISH[:-1], ENGLISH + b"\n"], ids=["changed", "short", "long"])
def test_a_wrong_file_is_not_saved(server: Server, tmp_path: Path, sent: bytes) -> None:
    server.files["/toy/en"] = sent
    with pytest.raises(UserError, match="toy/en does not match its SHA-256"):
        download("toy", tmp_path)
    assert contents(tmp_path) == {"train.de": GERMAN}


@pytest.mark.parametrize(("fault", "cause"), [("stall", "no answer for 0.2 seconds"), ("hang up", "Cannot download")])
def test_a_broken_transfer_leaves_nothing(server: Server, tmp_path: Path, fault: str, cause: str) -> None:
    server.fault = fault
    with pytest.raises(UserError, match=cause):
        download("toy", tmp_path, timeout=0.2)
    assert not contents(tmp_path)


def test_a_page_in_place_of_an_archive_is_reported(server: Server) -> None:
    server.files["/toy/de.gz"] = b"<html>Please sign in</html>"
    with pytest.raises(UserError, match=r"de\.gz: Not a gzipped file"):
        download("toy")


def test_a_missing_file_is_reported_with_its_address(server: Server) -> None:
    del server.files["/toy/en"]
    with pytest.raises(UserError, match="/toy/en: 404"):
        download("toy")


def test_a_full_disk_leaves_nothing(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    def fail(descriptor: int) -> None:
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(UserError, match="No space left"):
        download("toy", tmp_path)
    assert not contents(tmp_path)


def test_bad_settings_are_named(monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(UserError, match=r"'wmt'.*multi30k, multi30k-tok, sorbian"):
        download("wmt")
    with pytest.raises(UserError, match="timeout"):
        download("toy", timeout=0)
    Path("file").touch()
    with pytest.raises(UserError, match="Cannot write to file"):
        download("toy", "file")
    monkeypatch.setenv(MIRROR_VARIABLE, "127.0.0.1")
    with pytest.raises(UserError, match=f"{MIRROR_VARIABLE} must start with http"):
        download("toy")


@pytest.mark.parametrize("name", list(catalogue()))
def test_each_corpus_is_pinned_is_in_the_help_and_its_flags_name_its_files(name: str) -> None:
    corpus = catalogue()[name]
    names = {file["name"] for file in corpus["files"]}
    for flags in corpus["data"].get("pairs", [corpus["data"]]):
        for split in flags.keys() - {"source", "target"}:
            path = flags[split]
            assert path in names or {f"{path}.{flags['source']}", f"{path}.{flags['target']}"} <= names
    assert f"`{name}`" in download.__doc__
    assert re.search("/[0-9a-f]{40}(/|$)", corpus["location"])
    assert all(re.fullmatch("[0-9a-f]{64}", file["sha256"]) for file in corpus["files"])
