import warnings

import pytest

from lit_seq import UserError
from tests.documents.engines import job_of, translated

START = "<?xml version='1.0' encoding='UTF-8'?>\n"
REVIEW = '<target state="needs-review-translation">'


def old(units, language=' target-language="en"'):
    root = '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">'
    return f'{START}{root}<file source-language="de"{language}><body>{units}</body></file></xliff>\n'


def new(units, language=' trgLang="en"'):
    root = f'<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="de"{language}>'
    return f'{START}{root}<file id="f">{units}</file></xliff>\n'


def test_inline_codes_follow_their_words():
    source = '<source>a <g id="1">b <x id="2"/></g> <bpt id="3">&lt;i&gt;</bpt>c<ept id="3">&lt;/i&gt;</ept></source>'
    before = old(f'<trans-unit id="u">{source}<note>n</note></trans-unit>', "")
    assert job_of("a.xlf", before).lines == ["a <g1>b {x2}</g1> <g3>c</g3>"]
    target = '<bpt id="3">&lt;i&gt;</bpt>C<ept id="3">&lt;/i&gt;</ept> &lt;A&gt; <g id="1"><x id="2"/> B</g>'
    after = old(f'<trans-unit id="u">{source}{REVIEW}{target}</target><note>n</note></trans-unit>')
    assert translated("a.xlf", before, lambda _: "<g3>C</g3> <A> <g1>{x2} B</g1>") == after


def test_what_is_translated_approved_or_not_to_be_translated_is_left_alone():
    first = old(
        '<trans-unit approved="yes"><source>a</source></trans-unit>'
        '<group translate="no"><trans-unit><source>a</source></trans-unit></group>'
        "<trans-unit><source>a</source><target>b</target></trans-unit><!-- c -->"
        '<trans-unit><source><![CDATA[<a>]]></source><target state="final"/></trans-unit>'
    )
    second = new(
        '<unit translate="no"><segment><source>a</source></segment></unit>'
        '<unit><segment state="final"><source>a</source></segment></unit>'
        '<unit><segment state="initial"><source>a</source><target>b</target></segment></unit>'
    )
    assert [translated("a.xlf", text) for text in (first, second)] == [first, second]


def test_a_new_target_is_filled_and_segments_and_protected_text_are_kept():
    marked = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{} <mrk mtype="protected">c</mrk></mrk>'
    unit = f"<trans-unit><source>a b c</source><seg-source>{marked.format('a', 'b')}</seg-source>{{}}</trans-unit>"
    after = old(unit.format(f"{REVIEW}{marked.format('A', 'B')}</target>"))
    assert translated("a.xlf", old(unit.format('<target state="new">a b c</target>'))) == after


def test_version_2_gets_a_state_a_language_and_notes_in_their_place():
    source = '<source>a <pc id="1">b</pc></source>'
    job = job_of("a.xlf", new(f'<unit id="u"><originalData/><segment>{source}</segment></unit>', ""))
    segment = f'<segment state="initial">{source}<target><pc id="1">B</pc> A</target></segment>'
    after = new(f'<unit id="u"><notes><note>From the translation memory.</note></notes><originalData/>{segment}</unit>')
    assert job.write([{"text": "<g1>B</g1> A", "origin": "memory"}]).decode() == after


def test_a_damaged_file_and_an_entity_from_outside_are_refused_with_their_line(tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    leak = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{secret}">]>\n<xliff><trans-unit><source>&e;</source></trans-unit></xliff>'
    for text in (old("<trans-unit>"), leak, "\n<html/>"):
        with pytest.raises(UserError, match=r"a\.xlf, line 2"):
            job_of("a.xlf", text)


def test_another_target_language_is_warned_of():
    with pytest.warns(match="target language is pl-PL is filled in en"):
        job_of("a.xlf", old("", ' target-language="pl-PL"'))
    with warnings.catch_warnings(action="error"):
        job_of("a.xlf", new("", ' trgLang="en-GB"'))
