"""How results are written."""

from statistics import median

# What was measured, and the result as text.
Figure = tuple[str, str]


def spread(seconds: list[float]) -> str:
    return f"median {median(seconds) * 1000:,.0f} ms, worst {max(seconds) * 1000:,.0f} ms"


def percentiles(seconds: list[float]) -> str:
    ms = sorted(1000 * each for each in seconds)
    return f"p50 {ms[len(ms) // 2]:,.1f} ms, p99 {ms[len(ms) * 99 // 100]:,.1f} ms, max {ms[-1]:,.1f} ms"


def markdown_table(figures: list[Figure]) -> str:
    return "\n".join(f"| {name} | {result} |" for name, result in [("Figure", "Result"), ("---", "---"), *figures])
