"""Files, detection, the memory and the glossary; and the limits that keep one client from holding up the others."""

import asyncio
import json
import socket

import pytest
import requests
import uvicorn
from libretranslatepy import LibreTranslateAPI

import lit_seq
from lit_seq.documents.translation_job import MAX_LINE_LENGTH
from lit_seq.serving import app
from lit_seq.serving.api import Api, Downloads
from lit_seq.serving.dynamic_batching import FullError
from lit_seq.serving.model_routing import Routes
from lit_seq.serving.request_fields import Upload
from lit_seq.tokenization.tokenizers import Direction

DIRECTION = {"source": "de", "target": "en"}
FRENCH = "Deux enfants jouent dans le jardin avec un chien."
LONG = "ant bee. " * 40 + "cat."


@pytest.fixture(scope="module")
def server(start, named, tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    (folder / "memory.tsv").write_text(f"de\ten\nant cat\tapproved\n{LONG}\tshort\n")
    (folder / "terms.tsv").write_text("de\ten\ndog\tpuppy\n")
    options = ["--memory", folder / "memory.tsv", "--glossary", folder / "terms.tsv", "--protect-pattern", "hen-hen"]
    return start(named("de", "en"), named("fr", "en"), *options, "--max-file-mb", "0.1")


def ask(server, **fields):
    return requests.post(server.url + "translate", json=DIRECTION | fields, timeout=60).json()


def upload(server, name, content, **fields):
    return requests.post(server.url + "translate_file", DIRECTION | fields, files={"file": (name, content)}, timeout=60)


def test_the_memory_the_glossary_and_the_patterns_apply_in_their_own_direction(server):
    answer = ask(server, q="ant cat\nbee")
    assert answer["words"] == [{"text": "approved", "origin": "memory"}, {"text": "\n"}, {"text": "BEE"}]
    assert ask(server, q="ant cat", source="fr") == {"translatedText": "ANT CAT"}
    rated = ask(server, q=LONG, confidence=True, alternatives=2)
    assert rated["words"] == [{"text": "short", "origin": "memory", "confidence": 1}] and rated["alternatives"] == []
    assert ask(server, q="dog")["translatedText"].lower() == "puppy"
    assert ask(server, q="dog", source="fr")["translatedText"] == "DOG"
    assert "hen-hen" in ask(server, q="ant hen-hen")["translatedText"]


def test_detection_by_libretranslates_client_and_for_the_source_auto(server):
    (found,) = LibreTranslateAPI(server.url).detect(FRENCH)
    assert found["language"] == "fr" and found["confidence"] > 80
    answer = ask(
        server, q=f'<p title="Zwei Kinder spielen im Garten mit einem Hund.">{FRENCH}', source="auto", format="html"
    )
    assert answer["detectedLanguage"] == found


def test_the_settings_name_the_limits_and_the_formats(server):
    settings = requests.get(server.url + "frontend/settings").json()
    assert (settings["charLimit"], settings["fileSizeLimit"], settings["keyRequired"]) == (50_000, 100_000, False)
    assert settings["language"]["source"] == {"code": "de", "name": "German"}
    assert ".html" in settings["supportedFilesFormat"]


def test_a_file_comes_back_under_an_address_that_cannot_be_guessed(server):
    messages = json.dumps({"ant": "ant cat", "more": ["bee"] * 600})
    first, second = (upload(server, "../dir\\Grüße.json", messages).json()["translatedFileUrl"] for _ in range(2))
    answer = requests.get(first)
    assert answer.json() == {"ant": "approved", "more": ["BEE"] * 600}
    assert answer.headers["content-disposition"] == "attachment; filename*=UTF-8''Gr%C3%BC%C3%9Fe.en.json"
    assert (answer.headers["content-type"], answer.headers["cache-control"]) == ("application/octet-stream", "no-store")
    assert first != second and len(first.rpartition("/")[2]) > 40
    assert requests.get(server.url + "download_file/Grüße.en.json").status_code == 404


def test_a_template_comes_back_as_a_catalog_and_a_table_takes_a_column(server):
    answer = upload(server, "app.pot", 'msgid "bee"\nmsgstr ""\n').json()
    assert answer["translatedFileName"] == "app.en.po"
    assert '#, fuzzy\nmsgid "bee"\nmsgstr "BEE"' in requests.get(answer["translatedFileUrl"]).text
    table = "key,words\nant,bee\n"
    assert "the field 'column'" in upload(server, "a.csv", table).json()["error"]
    assert (
        "ant,bee,BEE" in requests.get(upload(server, "a.csv", table, column="words").json()["translatedFileUrl"]).text
    )


@pytest.mark.parametrize(
    ("name", "content", "fields", "cause"),
    [
        ("a.exe", "ant", {}, "none of the extensions"),
        ("a.json", '{\n"a": }', {}, "a.json, line 2"),
        ("a.txt", b"l\xe4uft", {}, "the field 'encoding'"),
        ("a.txt", "ant", {"encoding": "punycode"}, "no known encoding"),
        ("a.txt", "a" * 100_001, {}, "100,000 bytes"),
        ("a.txt", "a" * 200_000, {}, "100,000 bytes"),
        ("a.txt", "ant", {"target": "fr"}, "not supported as a target"),
        (None, "ant", {}, "file is missing"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_file_is_told_its_fault(server, name, content, fields, cause):
    answer = upload(server, name, content, **fields)
    assert answer.status_code == 400 and cause in answer.json()["error"]


def test_downloads_are_bounded_in_size_and_in_time():
    async def main():
        downloads, file = Downloads(25_000, lifetime=0.01), Upload("a.txt", bytes(10_000))
        tokens = [downloads.add(file), downloads.add(file)]
        with pytest.raises(FullError):
            downloads.add(file)
        assert list(map(downloads.get, tokens)) == [file, file]
        await asyncio.sleep(0.03)
        assert list(map(downloads.get, tokens)) == [None, None] and downloads.add(file)

    asyncio.run(main())


class CopyingQueue:
    def __init__(self):
        self.blocks = []

    async def search(self, decoding, lines):
        self.blocks.append(lines)
        await asyncio.sleep(0)
        return [{"text": line, "words": []} for line in lines]


@pytest.fixture
def copying(named):
    queue = CopyingQueue()
    return Api(Routes([lit_seq.load(named("de", "en"))], Direction()), queue, 50_000, 10**6), queue


@pytest.mark.parametrize("confidence", [False, True])
@pytest.mark.parametrize("sentence", ["Ä! ", "<p>a</p>"])
def test_a_short_line_of_many_sentences_takes_turns_with_other_requests(copying, sentence, confidence):
    api, queue = copying
    q = [sentence * 200, "Ä! Ä!"]
    answer = asyncio.run(api.translate(DIRECTION | {"q": q, "confidence": confidence, "alternatives": 3}))
    assert answer["translatedText"] == q and queue.blocks == [[sentence.strip()] * 200 + ["Ä! Ä!"]]


def test_a_file_takes_a_part_of_the_queue_and_only_so_many_are_at_work(copying):
    async def main():
        fields = DIRECTION | {"file": Upload("a.txt", b"ant bee\n" * 1000)}
        return await asyncio.gather(*(api.translate_file(fields) for _ in range(5)), return_exceptions=True)

    api, queue = copying
    assert list(map(type, asyncio.run(main()))) == [tuple] * 4 + [FullError]
    assert max(map(len, queue.blocks)) < 1000


def test_a_long_page_with_line_breaks_in_braces_is_queued_in_short_lines_and_keeps_its_breaks(copying):
    api, queue = copying
    page = "<p>" + "{a\nb} " * 2700
    assert asyncio.run(api.translate(DIRECTION | {"q": page, "format": "html"})) == {"translatedText": page}
    assert max(map(len, queue.blocks[0])) <= MAX_LINE_LENGTH


def test_a_connection_that_sends_no_whole_header_is_closed_but_a_slow_answer_is_awaited(monkeypatch):
    async def slow(scope, receive, send):
        await asyncio.sleep(0.3)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    def send(address, request):
        client = socket.create_connection(address)
        client.sendall(request)
        return client

    async def reply(client):
        reader, writer = await asyncio.open_connection(sock=client)
        try:
            return (await asyncio.wait_for(reader.read(), 60))[:12]
        finally:
            writer.close()

    async def main():
        config = uvicorn.Config(slow, http=app.IdleClosingProtocol, lifespan="off", log_config=None, ws="none")
        server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
        start = b"GET / HTTP/1.1\r\nHost: x\r\n"
        # All is sent before the server starts, so that a whole header cannot lose a race with the idle timer.
        clients = [send(listener.getsockname(), request) for request in (b"", start, start + b"\r\n")]
        serving = asyncio.create_task(server.serve([listener]))
        found = await asyncio.gather(*map(reply, clients))
        server.should_exit = True
        await serving
        return found

    monkeypatch.setattr(app, "_IDLE_SECONDS", 0.1)
    assert asyncio.run(main()) == [b"", b"", b"HTTP/1.1 204"]
