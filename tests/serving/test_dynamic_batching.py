import asyncio
import threading

from lit_seq import UserError
from lit_seq.serving.dynamic_batching import DecodingOptions, FullError, WorkQueue
from lit_seq.serving.model_routing import Route
from lit_seq.tokenization.tokenizers import Direction


class Capitals:
    def __init__(self):
        self.rounds = []

    def search(self, lines, beam, **options):
        self.rounds.append(lines)
        if "bad" in lines:
            raise UserError("bad")
        return [line.upper() for line in lines]


def answers(*requests, most=10**6, cancelled=()):
    """Send all requests at once, and return what each gets and the model's rounds."""

    async def main():
        queue, decoding = WorkQueue(most, beam=5), DecodingOptions(Route(model, "de", "en", Direction(), {}), 0, False)
        tasks = [asyncio.create_task(queue.search(decoding, lines)) for lines in requests]
        await asyncio.sleep(0)
        for number in cancelled:
            tasks[number].cancel()
        while not all(task.done() for task in tasks):
            await asyncio.sleep(0.001)
            if queue._waiting:
                queue.work()
        found = await asyncio.gather(*tasks, return_exceptions=True)
        assert queue._waiting == 0
        return found

    model = Capitals()
    return asyncio.run(main()), model.rounds


def test_requests_that_arrive_together_are_decoded_together_and_a_long_one_takes_turns():
    long = [f"line {number}" for number in range(5000)]
    found, rounds = answers(long, ["a"], ["b", "c"])
    assert found == [[line.upper() for line in long], ["A"], ["B", "C"]]
    assert rounds[0][-3:] == ["a", "b", "c"] and len(rounds[0]) < 50 and len(rounds) > 2


def test_a_second_thread_decodes_other_requests_while_a_round_lasts():
    entered, release = threading.Event(), threading.Event()

    class Slow(Capitals):
        def search(self, lines, beam, **options):
            if lines == ["slow"]:
                entered.set()
                release.wait(10)
            return super().search(lines, beam, **options)

    async def main():
        queue, decoding = WorkQueue(1000, beam=5), DecodingOptions(Route(model, "de", "en", Direction(), {}), 0, False)
        slow = asyncio.gather(queue.search(decoding, ["slow"]), asyncio.to_thread(queue.work))
        await asyncio.to_thread(entered.wait, 10)
        quick, _ = await asyncio.gather(queue.search(decoding, ["quick"]), asyncio.to_thread(queue.work))
        release.set()
        return quick, (await slow)[0]

    model = Slow()
    assert asyncio.run(main()) == (["QUICK"], ["SLOW"]) and model.rounds == [["quick"], ["slow"]]


def test_a_fault_a_full_queue_and_a_client_that_leaves_concern_no_other_request():
    found, rounds = answers(["a"], ["bad"], ["gone"], ["x" * 100], ["b"], most=100, cancelled=[2])
    assert [found[0], found[4]] == [["A"], ["B"]] and not any("gone" in lines for lines in rounds)
    assert list(map(type, found[1:4])) == [UserError, asyncio.CancelledError, FullError]
