"""Steady lines for word count, and the moment at which each line's output is seen committed.

Lines repeat in a cycle, and no two of a cycle share a word. So a word's count says which lines it includes.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

from confluent_kafka import Message

from nodes import wait_until
from server import PATIENCE_S, BenchmarkError
from text import WORDS_PER_LINE, check_counts
from topics import Topic
from writer import idempotent_producer

CYCLE = [[f"{line}-{word}".encode() for word in range(WORDS_PER_LINE)] for line in range(1000)]
PLACE_IN_CYCLE = {word: place for place, words in enumerate(CYCLE) for word in words}


class Traffic:
    def __init__(self, source: Topic, output: Topic, lines_per_s: int, linger_ms: int) -> None:
        self.source, self.output, self.lines_per_s, self.linger_ms = source, output, lines_per_s, linger_ms
        self.sent_at: list[float] = []
        # For each line, when each of its words was seen counted.
        self.seen_at: list[list[float]] = []
        self.counts = dict.fromkeys(PLACE_IN_CYCLE, 0)
        self.stop_writing, self.stop_reading = Event(), Event()
        self.tasks: list[Future[None]] = []

    def write(self) -> None:
        producer, lines = (
            idempotent_producer(self.source.servers, self.linger_ms),
            [b" ".join(words) for words in CYCLE],
        )
        producer.list_topics(self.source.name, PATIENCE_S)
        started = time.perf_counter()
        while not self.stop_writing.is_set():
            number = len(self.sent_at)
            time.sleep(max(0, started + number / self.lines_per_s - time.perf_counter()))
            place = number % len(CYCLE)
            self.seen_at.append([])
            self.sent_at.append(time.perf_counter())
            # A word keeps to one partition, or its lines could be counted out of order.
            producer.produce(self.source.name, lines[place], partition=place % len(self.source.partitions))
            producer.poll(0)
        # In short waits, so that a run that has failed ends at once.
        while producer.flush(0.1) and not self.stop_reading.is_set():
            pass

    def read(self) -> None:
        with closing(self.output.consumer(reports_end=False)) as consumer:
            while not self.stop_reading.is_set():
                if (message := consumer.poll(0.1)) is not None:
                    self.take(message, time.perf_counter())

    def take(self, message: Message, now: float) -> None:
        if (value := message.value()) is None or message.error():
            raise BenchmarkError(f"could not read {self.output.name}: {message.error() or 'a count was deleted'}")
        if self.output is self.source:
            for word in value.split():
                self.note(word, self.counts[word] + 1, now)
        else:
            # The count is the JSON's last field. Parsing it all would take CPU from what is measured.
            self.note(message.key() or b"", int(value[value.rindex(b":") + 1 : -1]), now)

    def note(self, word: bytes, count: int, now: float) -> None:
        before, place = self.counts[word], PLACE_IN_CYCLE[word]
        lines = range(place + before * len(CYCLE), place + count * len(CYCLE), len(CYCLE))
        if not lines or lines[-1] >= len(self.sent_at):
            raise BenchmarkError(f"{word!r} went from {before} to {count}, with {len(self.sent_at)} lines sent")
        self.counts[word] = count
        for line in lines:
            self.seen_at[line].append(now)

    def wait_until(self, what: str, holds: Callable[[], bool]) -> None:
        def holds_unless_failed() -> bool:
            for task in self.tasks:
                if task.done():
                    task.result()
            return holds()

        wait_until(what, holds_unless_failed, every_s=0.1)

    def next_lines(self, seconds: float) -> range:
        return range(len(self.sent_at), len(self.sent_at) + round(seconds * self.lines_per_s))

    def finish_times(self, lines: range) -> list[float]:
        """Waits for these lines, and gives the time at which each one's last word was seen."""
        self.wait_until("the lines have been sent", lambda: len(self.sent_at) >= lines.stop)
        self.wait_until(
            "every line has its output", lambda: all(len(self.seen_at[line]) == WORDS_PER_LINE for line in lines)
        )
        return [self.seen_at[line][-1] for line in lines]

    def latencies(self, seconds: float) -> list[float]:
        """Those of the lines that are sent from now on, for that long."""
        lines = self.next_lines(seconds)
        return [end - self.sent_at[line] for line, end in zip(lines, self.finish_times(lines), strict=True)]

    def recount(self) -> None:
        expected = dict.fromkeys((word.decode() for word in PLACE_IN_CYCLE), 0)
        for message in self.source.committed_records():
            for word in (message.value() or b"").decode().split():
                expected[word] += 1
        check_counts(self.output.name, {word.decode(): count for word, count in self.counts.items()}, expected)


@contextmanager
def steady_traffic(source: Topic, output: Topic, lines_per_s: int, linger_ms: int = 0) -> Iterator[Traffic]:
    """Checks every count at the end. If `output` is `source`, the reader does the counting, and no job is needed."""
    traffic = Traffic(source, output, lines_per_s, linger_ms)
    with ThreadPoolExecutor() as threads:
        try:
            reading, writing = traffic.tasks = [threads.submit(traffic.read), threads.submit(traffic.write)]
            # The clients connect, and the producer gets its id.
            traffic.finish_times(range(1))
            yield traffic
            traffic.stop_writing.set()
            traffic.wait_until("the last line is acknowledged", writing.done)
            writing.result()
            traffic.finish_times(range(len(traffic.sent_at)))
        finally:
            traffic.stop_writing.set()
            traffic.stop_reading.set()
    reading.result()
    traffic.recount()
