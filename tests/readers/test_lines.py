import bz2
import gzip
import io
import lzma
import os
import tarfile
import threading
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_seq.errors import UserError
from lit_seq.readers.lines import read_blocks, read_lines

COMPRESSORS = [gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0)]


class Trickle(io.RawIOBase):
    """A pipe that delivers its first 40 bytes, and then a few at a time."""

    def __init__(self, data, step):
        self.data, self.step = io.BytesIO(data), step

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[: self.step if self.data.tell() else 40])


def lines_of(data, encoding=None, **options):
    return list(read_lines(io.BytesIO(data), encoding, **options))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("\n", [""]),
        ("a\nb", ["a", "b"]),
        ("a\r\nb\n\r\nc\r", ["a", "b", "", "c"]),
        ("a\rb\nc\n", ["a\rb", "c"]),
        ("a\rb\r\rc", ["a", "b", "", "c"]),
        ("a\u2028b\x85c\x0cd\x00\x1a\n", ["a\u2028b\x85c\x0cd\x00\x1a"]),
        ("a\n\n\n b \n", ["a", "", "", " b "]),
        ("\ufeffe\u0301\n", ["e\u0301"]),
    ],
)
def test_what_ends_a_line(text, expected):
    assert lines_of(text.encode()) == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(
    lines=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"), max_size=8), max_size=6),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"]),
    compress=st.sampled_from([bytes, *COMPRESSORS]),
    step=st.integers(1, 9),
)
def test_any_lines_come_back_however_saved_and_delivered(lines, end, encoding, compress, step):
    data = compress(("\ufeff" + "".join(line + end for line in lines)).encode(encoding))
    assert list(read_lines(Trickle(data, step))) == lines


@pytest.mark.parametrize("encoding", ["cp1252", "gb18030", "utf-16-le", "utf-16-be"])
def test_other_encodings_take_the_option(encoding):
    data = "one\ntwo\ncafé\n".encode(encoding)
    assert lines_of(data, encoding) == ["one", "two", "café"]
    with pytest.raises(UserError, match=r"--data\.encoding"):
        lines_of(data)


@pytest.mark.parametrize("actual", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_overrides_the_option(actual):
    assert lines_of("Käse\n".encode(actual), "latin-1") == ["Käse"]


def test_utf_8_is_refused_where_the_option_would_garble_it():
    assert lines_of(b"cheese\n", "latin-1") == ["cheese"]
    with pytest.raises(UserError, match="is UTF-8, which latin-1 would garble"):
        lines_of("Käse\n".encode(), "latin-1")


def test_the_content_decides_the_compression(tmp_path):
    (tmp_path / "unpacked.gz").write_bytes(b"a\n")
    (tmp_path / "packed.xz").write_bytes(gzip.compress(b"a\n"))
    assert list(read_lines(tmp_path / "unpacked.gz")) == list(read_lines(tmp_path / "packed.xz")) == ["a"]


@pytest.mark.parametrize("encoding", ["klingon", "hex", "utf-16"])
def test_encodings_that_are_unknown_or_lack_their_byte_order_are_refused(encoding):
    with pytest.raises(UserError, match="cp1252"):
        lines_of(b"a\n", encoding)


@pytest.mark.parametrize("end", [b"\n", b"\r"])
@pytest.mark.parametrize("bad", [b"K\xe4se", b"cut \xc3"])
def test_an_invalid_byte_is_placed_by_file_and_line(tmp_path, end, bad):
    (tmp_path / "a.de").write_bytes(("Käse".encode() + end) * 100_000 + bad)
    with pytest.raises(UserError, match=r"a\.de, line 100001: .*--encoding"):
        list(read_lines(tmp_path / "a.de"))


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_joined_archives_are_read_and_damaged_ones_refused(compress):
    data = compress(b"a\n" * 50)
    assert lines_of(data + data) == ["a"] * 100
    for damaged in (data[:-9], data[:14] + bytes(8) + data[22:]):
        with pytest.raises(UserError, match="damaged"):
            lines_of(damaged)


def test_what_is_not_text_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a", "w") as archive:
        archive.writestr("x", "text")
    with tarfile.open(tmp_path / "b", "w:gz") as archive:
        archive.add(tmp_path / "a")
    (tmp_path / "c").write_bytes(b"\1\0\0\0" * 50)
    for name, cause in {"a": "binary", "b": "binary", "c": "binary", "d": "not found", ".": "is a folder"}.items():
        with pytest.raises(UserError, match=cause):
            list(read_lines(tmp_path / name))


def test_a_line_past_the_limit_is_refused():
    assert len(lines_of(b"a\n" + b"x" * 600_000, longest=600_000)[1]) == 600_000
    with pytest.raises(UserError, match="line 2: longer than the limit of 600,000"):
        lines_of(b"a\n" + b"x" * 600_001 + b"\n", longest=600_000)


def test_a_long_file_with_cr_line_ends_streams_and_may_not_change_to_lf():
    lines = read_lines(io.BytesIO((b"x" * 999 + b"\r") * 5000 + b"\n"))
    assert next(lines) == "x" * 999
    with pytest.raises(UserError, match="first with CR, then with LF"):
        list(lines)


def test_memory_does_not_grow_with_the_file():
    file = io.BytesIO(gzip.compress((b"x" * 499 + b"\n") * 40_000, 1))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_lines(file)) == 40_000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_regular_file_gives_full_blocks(tmp_path, compress):
    lines = [f"{number:099}" for number in range(7000)]
    (tmp_path / "a").write_bytes(compress("\n".join(lines).encode()))
    assert list(read_blocks(tmp_path / "a", max_lines=3000)) == [lines[:3000], lines[3000:6000], lines[6000:]]


@pytest.mark.parametrize("by_path", [False, True])
def test_a_line_in_a_pipe_is_yielded_at_once(by_path):
    if by_path and os.name == "nt":
        pytest.skip("needs /dev/fd")
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as reader, os.fdopen(write_end, "wb", buffering=0) as writer:
        watchdog = threading.Timer(5, writer.close)
        watchdog.start()
        blocks = read_blocks(f"/dev/fd/{read_end}" if by_path else reader, max_lines=2)
        writer.write(b"B\n")
        assert next(blocks) == ["B"]
        writer.write(b"c\r\nd\ne\nf")
        assert [next(blocks), next(blocks)] == [["c", "d"], ["e"]]
        assert not writer.closed
        watchdog.cancel()
        writer.close()
        assert list(blocks) == [["f"]]


def test_a_stream_is_left_open_for_its_owner():
    stream = io.BytesIO(gzip.compress(b"a\n"))
    assert list(read_lines(stream)) == ["a"]
    assert not stream.closed
