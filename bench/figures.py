"""How results are written."""

from statistics import median

# What was measured, and the result as text.
Figure = tuple[str, str]


def spread(seconds: list[float]) -> str:
    return f"median {median(seconds) * 1000:,.0f} ms, worst {max(seconds) * 1000:,.0f} ms"


PERCENTILES = ["p50, ms", "p99, ms", "Worst, ms"]


def percentiles(seconds: list[float]) -> list[str]:
    ms = sorted(1000 * each for each in seconds)
    return [f"{ms[place]:,.1f}" for place in (len(ms) // 2, len(ms) * 99 // 100, -1)]


def markdown_table(figures: list[Figure]) -> str:
    return "\n".join(f"| {name} | {result} |" for name, result in [("Figure", "Result"), ("---", "---"), *figures])
