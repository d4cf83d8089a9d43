from lit_seq.tokenization.segments import one_line


def test_no_character_is_left_that_python_takes_for_a_line_break():
    assert len(one_line("".join(map(chr, range(0x3000)))).splitlines()) == 1
