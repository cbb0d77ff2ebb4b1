"""The input of word count: seeded lines of random words, and their true counts."""

from pathlib import Path

import numpy as np

from server import BenchmarkError

DICTIONARY_SIZE = 100_000
WORDS_PER_LINE = 10
SHORTEST_WORD, LONGEST_WORD = 3, 10
LINES_PER_CHUNK = 100_000

Counts = dict[str, int]


def random_dictionary(rng: np.random.Generator) -> list[str]:
    # Short words collide, so draw more than are needed.
    letters = rng.integers(ord("a"), ord("z") + 1, (2 * DICTIONARY_SIZE, LONGEST_WORD), np.uint8)
    lengths = rng.integers(SHORTEST_WORD, LONGEST_WORD + 1, len(letters))
    words = (row[:length].tobytes().decode() for row, length in zip(letters, lengths, strict=True))
    return list(dict.fromkeys(words))[:DICTIONARY_SIZE]


def write_text(path: Path, lines: int, seed: int, distinct: int = DICTIONARY_SIZE) -> Counts:
    """Writes lines of words drawn uniformly from so many, and returns how often it drew each."""
    rng = np.random.default_rng(seed)
    dictionary = np.array(random_dictionary(rng), dtype=object)
    drawn = np.zeros(DICTIONARY_SIZE, np.int64)
    with path.open("w") as out:
        for start in range(0, lines, LINES_PER_CHUNK):
            choices = rng.integers(distinct, size=(min(LINES_PER_CHUNK, lines - start), WORDS_PER_LINE))
            drawn += np.bincount(choices.ravel(), minlength=DICTIONARY_SIZE)
            out.writelines(" ".join(words) + "\n" for words in dictionary[choices].tolist())
    return {word: count for word, count in zip(dictionary.tolist(), drawn.tolist(), strict=True) if count}


def check_counts(engine: str, counts: Counts, expected: Counts) -> None:
    if wrong := sorted({word for word, _ in expected.items() ^ counts.items()}):
        example = f"{wrong[0]!r} is {counts.get(wrong[0])}, not {expected.get(wrong[0])}"
        raise BenchmarkError(f"{engine}: {len(wrong)} counts are wrong. For one, {example}")
