"""The server under load, beside `translate` with the same model; and one line through an export.

    python scripts/benchmarks/serving.py MODEL data/multi30k/test_2016_flickr.de

`MODEL` is a checkpoint, a run folder or an export, of one direction. The clients share the machine with the server.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import ours
import psutil
from corpus import read_lines, write_lines
from harness import empty_folder, run

CLIENTS, REPEATS, WAITED_LINES, REQUESTS = 32, 3, 200, 10_000
# It answers each line of its input with the seconds that those lines took, and their translations.
_OWN = """
import json, sys, time, lit_seq
model = lit_seq.load(sys.argv[1])
for line in sys.stdin:
    lines, start = json.loads(line), time.perf_counter()
    found = model.translate(lines)
    print(json.dumps([time.perf_counter() - start, found]), flush=True)
"""


class Client:
    """One connection. It is written by hand, since a library's client would take much of the processor."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, target: str) -> None:
        self.reader, self.writer, self.target = reader, writer, target

    def question(self, text: Any) -> bytes:
        """Return the body that asks for a translation."""
        return json.dumps({"q": text, "source": "auto", "target": self.target}).encode()

    def send(self, body: bytes, length: int | None = None) -> None:
        """Start a request, whose header may claim another `length`."""
        head = "POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        self.writer.write(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)

    async def ask(self, body: bytes) -> tuple[int, Any]:
        """Return the status and the answer."""
        self.send(body)
        head = (await self.reader.readuntil(b"\r\n\r\n")).decode()
        length = int(head.partition("content-length: ")[2].split()[0])
        return int(head.split()[1]), json.loads(await self.reader.readexactly(length))


class Bench:
    """A server, and the same model in a process of its own."""

    def __init__(self, model: Path, lines: list[str]) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.lines, self.own = lines, subprocess.Popen([sys.executable, "-c", _OWN, model], **pipes)
        self.server = subprocess.Popen([*ours.COMMAND, "serve", model, "--port=0"], stderr=subprocess.STDOUT, **pipes)
        found = next(filter(None, (re.search(r"→ (\S+).* at http://\S+:(\d+)", line) for line in self.server.stdout)))
        self.target, self.port = found[1], int(found[2])
        self.translate(lines)

    def translate(self, lines: list[str]) -> tuple[float, list[str]]:
        """Return the model's own seconds for `lines`, and its translations."""
        print(json.dumps(lines), file=self.own.stdin, flush=True)
        return json.loads(self.own.stdout.readline())

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        """Open a connection."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        yield Client(reader, writer, self.target)
        writer.close()
        with suppress(ConnectionError):
            await writer.wait_closed()

    async def crowd(self) -> tuple[float, int]:
        """Return the speed of many clients, with a line in each request, over a file's; and the equal lines."""
        (seconds, expected), answers, unasked = self.translate(self.lines), {}, enumerate(self.lines)

        async def work() -> None:
            async with self.connect() as client:
                for number, line in unasked:
                    answers[number] = (await client.ask(client.question(line)))[1]["translatedText"]

        start = time.perf_counter()
        await asyncio.gather(*(work() for _ in range(CLIENTS)))
        served = time.perf_counter() - start
        print(f"Lines/s: {len(self.lines) / served:.0f} served, {len(self.lines) / seconds:.0f} from a file")
        return seconds / served, sum(answers[number] == line for number, line in enumerate(expected))

    async def alone(self) -> tuple[float, float]:
        """Return the model's median milliseconds for a line, and how much longer a single client waits."""
        own, extra = [], []
        async with self.connect() as client:
            for line in self.lines[:WAITED_LINES]:
                own.append(self.translate([line])[0])
                await asyncio.sleep(0.02)  # the other process's threads spin for a while
                start = time.perf_counter()
                await client.ask(client.question(line))
                extra.append(time.perf_counter() - start - own[-1])
                await asyncio.sleep(0.02)
        return 1000 * statistics.median(own), 1000 * statistics.median(extra)

    async def endurance(self) -> tuple[Counter[Any], list[int]]:
        """Return how requests ended, of which a tenth are faulty, and the server's MiB after each fifth of them."""
        draw, ends, memory, numbers = random.Random(0), Counter[Any](), [], iter(range(1, REQUESTS + 1))

        async def work() -> None:
            for number in numbers:
                async with self.connect() as client:
                    body = client.question(draw.choice(self.lines))
                    if number % 30 == 0:  # before the answer, or in the middle of the request
                        client.send(body, draw.choice([None, 2 * len(body)]))
                        ends["abandoned"] += 1
                    else:
                        malformed = [body[:-9], b"\xff\x00", b"[]", client.question({"a": 1}), client.question([3])]
                        faulty = {10: draw.choice(malformed), 20: client.question("word " * 20_000)}
                        ends[(await client.ask(faulty.get(number % 30, body)))[0]] += 1
                if number % (REQUESTS // 5) == 0:
                    processes = [server := psutil.Process(self.server.pid), *server.children()]
                    memory.append(sum(each.memory_full_info().pss for each in processes) >> 20)

        await asyncio.gather(*(work() for _ in range(CLIENTS)))
        return ends, memory


def one_line(model: Path, line: str) -> tuple[float, float]:
    """Return the median seconds and MiB of the command that translates one line with the model's export."""
    folder = empty_folder("serving")
    write_lines(folder / "line", [line])
    exported = model if (model / "model.bin").exists() else ours.export(model, folder)
    runs = [run([*ours.COMMAND, "translate", exported, "-i", folder / "line"], folder / "log.txt") for _ in range(5)]
    return statistics.median(each.seconds for each in runs), statistics.median(each.peak_mib for each in runs)


def main() -> None:
    """Measure, and report."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("lines", type=Path)
    options = parser.parse_args()
    lines = read_lines(options.lines.parent, options.lines.name)
    print("One line through the export: {:.2f} s, {:.0f} MiB".format(*one_line(options.model, lines[0])))
    bench = Bench(options.model, lines)
    try:
        ratios, equal = zip(*(asyncio.run(bench.crowd()) for _ in range(REPEATS)), strict=True)
        print(f"{CLIENTS} clients over a file: {statistics.median(ratios):.2f}x; equal lines: {equal} of {len(lines)}")
        print("One client: the model takes {:.1f} ms, and the server {:+.1f}".format(*asyncio.run(bench.alone())))
        ends, memory = asyncio.run(bench.endurance())
        print(f"{REQUESTS:,} requests: {dict(ends)}; MiB after each fifth: {memory}")
    finally:
        for process in (bench.server, bench.own):
            process.terminate()
            process.wait()


if __name__ == "__main__":
    main()
