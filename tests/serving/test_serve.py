import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from libretranslatepy import LibreTranslateAPI

import lit_seq
from lit_seq import UserError
from tests import toys

NAMES = ("--source-language", "deu", "--to", "English")
DIRECTION = {"source": "de", "target": "en"}


@pytest.fixture(scope="module")
def server(start, copy_model, tmp_path_factory):
    model = lit_seq.export(copy_model, tmp_path_factory.mktemp("served") / "model", "checkpoint")
    return start(model, *NAMES, "--allow-host", "proxy.example")


def ask(server, **fields):
    return requests.post(server.url + "translate", json=DIRECTION | fields, timeout=60)


def test_libretranslates_client_works_unchanged(server):
    client = LibreTranslateAPI(server.url)
    assert client.translate("ant bee", "de", "en") == client.translate("ant bee", "auto", "en") == "ANT BEE"
    assert client.languages() == [
        {"code": "de", "name": "German", "targets": ["en"]},
        {"code": "en", "name": "English", "targets": []},
    ]
    assert requests.get(server.url + "health").json() == {"status": "ok"}
    form = {name: (None, value) for name, value in (DIRECTION | {"q": "cat"}).items()}
    assert requests.post(server.url + "translate", files=form).json() == {"translatedText": "CAT"}


def test_lists_line_breaks_alternatives_and_confidence(server, copy_model):
    answer = ask(server, q=["ant\r\n\n  bee cat \n", ""], source="auto", alternatives=2, confidence=True).json()
    assert answer["translatedText"] == ["ANT\r\n\n  BEE CAT \n", ""]
    for texts, versions in zip(answer["alternatives"], answer["alternativeWords"], strict=True):
        assert ["".join(word["text"] for word in words) for words in versions] == texts
    assert min(word["confidence"] for word in answer["alternativeWords"][0][0]) < 0.5
    assert answer["detectedLanguage"] == [{"confidence": 0, "language": "de"}] * 2  # assumed, and not detected
    assert ["".join(word["text"] for word in words) for words in answer["words"]] == answer["translatedText"]
    (found,) = copy_model.search(["dog eel"], nbest=3)
    assert ask(server, q="dog eel", alternatives=2).json()["alternatives"] == [
        each["text"] for each in found["nbest"][1:]
    ]


def test_a_line_alone_is_translated_as_it_is_among_others(server):
    lines = ["ant bee", "  cat ", " ", "dog &amp; <b>eel</b>"]
    assert ask(server, q=lines).json()["translatedText"] == ask(server, q="\n".join(lines)).json()[
        "translatedText"
    ].split("\n")


def test_html_keeps_its_structure_and_its_scripts(server):
    page = (
        '<p title="cat > dog">ant <b>b&#101;e</b></p>\n<script>if (cat < dog) {\n hen() }</script><!-- fox --><li>eel'
    )
    assert ask(server, q=page, format="html").json()["translatedText"] == page.replace("ant", "ANT").replace(
        "b&#101;e", "BEE"
    ).replace("eel", "EEL")


def test_a_form_in_unescaped_utf_8_as_curl_sends_it(server):
    text, kind = "https://example.org/läuft/日本", {"Content-Type": "application/x-www-form-urlencoded"}
    answer = requests.post(server.url + "translate", f"q={text}&source=de&target=en".encode(), headers=kind).json()
    assert answer == ask(server, q=text).json() and "läuft" in answer["translatedText"]


@pytest.mark.parametrize("charset", ["ISO-8859-1", "windows-1250", "Shift_JIS"])
def test_a_form_is_read_in_the_charset_that_it_names(server, charset):
    text = "https://example.org/" + {"I": "läuft", "w": "łžička", "S": "日本"}[charset[0]]
    form = DIRECTION | {"q": text.encode(charset)}
    kind = {"Content-Type": f"application/x-www-form-urlencoded; charset={charset}"}
    parts = {name: (None, value, f"text/plain; charset={charset}") for name, value in form.items()}
    url = server.url + "translate"
    assert (
        requests.post(url, form, headers=kind).json()
        == requests.post(url, files=parts).json()
        == {"translatedText": text}
    )
    assert "name its charset" in requests.post(url, form).json()["error"]


def test_weblates_check_passes_and_no_other_text_does(server):
    check = {"api_key": "", "source": "en", "target": "de"}
    assert ask(server, q=["test"], **check).json() == {"translatedText": ["test"]}
    assert ask(server, q=["text"], **check).status_code == 400


def test_only_a_server_with_a_key_is_open_to_other_sites(server, start, exported):
    keyed = start(exported, "--api-key", "open")
    for header in ({"Origin": "https://example.org"}, {"Host": "example.org"}):
        refused = requests.post(server.url + "translate", DIRECTION | {"q": "ant"}, headers=header)
        assert refused.status_code == 403 and "--allow-host" in refused.json()["error"]
        assert requests.get(server.url + "languages", headers=header).status_code == 403
        assert requests.get(keyed.url + "languages", headers=header).status_code == 200
    answer = requests.get(keyed.url + "languages", headers={"Origin": "https://example.org"})
    assert answer.headers["access-control-allow-origin"] == "*"


def test_a_proxy_that_was_named_is_answered(server):
    headers = {"Host": "proxy.example", "Origin": "https://proxy.example"}
    answer = requests.post(server.url + "translate", DIRECTION | {"q": "ant"}, headers=headers)
    assert answer.json() == {"translatedText": "ANT"}
    assert "access-control-allow-origin" not in answer.headers


def test_clients_at_once_get_the_answers_of_translate(server, copy_model):
    lines = toys.lines(64, seed=9)
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda line: ask(server, q=line).json()["translatedText"], lines))
    assert found == copy_model.translate(lines)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "q is missing"),
        ({"q": 5}, "q must be"),
        ({"q": ["a", None]}, "q[1] is a NoneType"),
        ({"q": "a" * 50_001}, "the limit is 50,000"),
        ({"q": "a" * 1_000_000}, "too large"),
        ({"q": [""] * 1001}, "over 1,000 texts"),
        ({"q": "a", "target": "de"}, "'de' is not supported as a target"),
        ({"q": "a", "source": "\ud800"}, "is not supported as a source"),
        ({"q": "a", "source": ["de"]}, "codes of languages"),
        ({"q": "a", "source": None}, "source is missing"),
        ({"q": "a", "format": "pdf"}, "text or html"),
        ({"q": "a", "alternatives": -1}, "whole number"),
    ],
)
def test_a_bad_request_is_told_its_fault(server, fields, cause):
    answer = ask(server, **fields)
    assert answer.status_code == 400 and cause in answer.json()["error"]


@pytest.mark.parametrize(
    "kind", ["application/json", "multipart/form-data; boundary=x", "multipart/form-data", "text/plain"]
)
def test_a_malformed_body_is_refused(server, kind):
    for body in (b"\xff\xfe{", b"[" * 50_000, b"--x\r\nq", b"[]"):
        answer = requests.post(server.url + "translate", body, headers={"Content-Type": kind})
        assert answer.status_code == 400 and answer.json()["error"]


def test_a_key_is_asked_for_and_sigterm_finishes_what_was_accepted_and_no_text_is_logged(start, exported):
    server = start(exported, *NAMES, "--api-key", "sésame")
    assert [ask(server, q="ant", api_key=key).status_code for key in (None, "sesame", ["sésame"], "sésame")] == [
        403,
        403,
        403,
        200,
    ]
    assert {requests.post(server.url + path, {"q": "a"}).status_code for path in ("detect", "translate_file")} == {403}
    body = json.dumps(DIRECTION | {"q": "gnu hen\n" * 200, "api_key": "sésame"}).encode()
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(
            b"POST /translate?fox HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
        )
        assert b"100 Continue" in client.recv(100)
        server.process.terminate()
        time.sleep(0.3)
        client.sendall(body)
        assert client.makefile("rb").read().count(b"GNU HEN") == 200
    server.stop()
    assert server.process.returncode == 0 and server.log.splitlines() == [f"Serving     de → en at {server.url[:-1]}"]


def test_opening_it_to_others_without_a_key_warns(exported, monkeypatch):
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    with pytest.warns(match="Anyone who can reach"):
        lit_seq.serve([exported], "0.0.0.0", 0)
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(UserError, match="Choose another --host or --port"),
    ):
        lit_seq.serve([exported], port=taken.getsockname()[1])
