import os
import signal

import numpy as np
import pytest

import lit_seq
from lit_seq import UserError
from lit_seq.data import prepare
from lit_seq.data.prepare import Subcorpus, TrainingText, map_blocks
from lit_seq.readers.corpus import open_pairs, open_text
from tests import toys
from tests.runs import harness


def _pairs(pairs, hold_out=False, seed=0, threads=1):
    return TrainingText([Subcorpus(open_pairs(pairs))], hold_out, contiguous=False, seed=seed, threads=threads)


def _decoded(text):
    (tokenizer,) = tokenizers = text.fit([lit_seq.Words()])
    store = text.encode(tokenizers)[0]
    return [tokenizer.decode(ids[:-1]) for ids in np.split(store.ids, store.lengths.cumsum()[:-1])]


def test_held_out_sources_are_seeded_and_never_trained_on():
    pairs = toys.pairs(200) * 2
    text = _pairs(pairs, hold_out=True)
    held = [source for source, _ in text.held_out_examples()]
    assert held and _decoded(text) == [source for source, _ in pairs if source not in held]
    assert _pairs(pairs, hold_out=True, seed=1).held_out_examples() != text.held_out_examples()


def test_running_text_gives_up_one_run_of_lines():
    text = TrainingText(
        [Subcorpus(open_text([f"line {n}" for n in range(100)]))], True, contiguous=True, seed=0, threads=1
    )
    numbers = [int(line.split()[1]) for (line,) in text.held_out_examples()]
    assert numbers == list(range(numbers[0], numbers[0] + 5))


def test_one_distinct_source_is_too_few_to_hold_out():
    with pytest.raises(UserError, match="too few"):
        _pairs([("ant", "A"), ("ant", "B")], hold_out=True).held_out_examples()


def test_a_second_start_parses_nothing_and_an_edit_is_noticed(tmp_path, monkeypatch):
    (table := tmp_path / "pairs.tsv").write_text("ant bee\tANT BEE\ncat dog\tCAT DOG\n")
    first = _decoded(_pairs(table))
    with monkeypatch.context() as patch:
        patch.delattr(prepare, "read_texts")
        assert _decoded(_pairs(table)) == first == ["ant bee", "cat dog"]
    table.write_text("bee ant\tANT BEE\ncat dog\tCAT DOG\n")
    assert _decoded(_pairs(table)) == ["bee ant", "cat dog"]


def test_several_cores_prepare_what_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "_BLOCK_CHARACTERS", 100)
    results = []
    for threads in (1, 2):
        monkeypatch.setenv("LIT_SEQ_CACHE", str(tmp_path / str(threads)))
        text = _pairs(toys.pairs(100), threads=threads)
        results.append((text.hashes.tolist(), _decoded(text)))
    assert results[0] == results[1]


def test_workers_take_over_a_long_pass_and_end_with_a_killed_parent():
    read_end, write_end = os.pipe()

    def until_killed():
        for process in map_blocks(lambda *_: os.getpid(), [("w" * 10**6,)] * 99, cores=2):
            if process != os.getpid():
                signal.raise_signal(signal.SIGKILL)

    assert harness.in_new_process(until_killed).code == -signal.SIGKILL
    os.close(write_end)
    with os.fdopen(read_end) as pipe:
        assert pipe.read() == ""  # it ends when no process holds the other end


def test_the_same_tokenizer_encodes_afresh_when_another_part_is_held_out():
    pairs = [(str(number), "x") for number in range(40)]
    (tokenizer,) = tokenizers = _pairs(pairs).fit([lit_seq.Words()])
    for text in (_pairs(pairs), _pairs(pairs, hold_out=True), _pairs(pairs, hold_out=True, seed=1)):
        trained = tokenizer.decode(text.encode(tokenizers)[0].ids[::2]).split()
        assert trained == [source for source, target in pairs if (source, target) not in text.held_out_examples()]


def test_an_edited_vocabulary_file_is_read_afresh(tmp_path):
    for word in ("ant", "bee"):
        (tmp_path / "words").write_text(f"{word}\n")
        (tokenizer,) = _pairs(toys.pairs(9)).fit([lit_seq.Words(file=tmp_path / "words")])
        assert tokenizer.tokens[2:] == [word]
