"""Tables and charts, and their places in the manual."""

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from server import CORES, REPOSITORY, BenchmarkError

PAGE = REPOSITORY / "docs/speed.md"
COLOURS = ["#1a7f5a", "#7cc4a5", "#8c959f"]


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{CORES} cores of {model[1] if model else platform.machine()}"


@dataclass
class Table:
    # The page has `<!-- NAME -->` before it and `<!-- end -->` after it.
    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + f"\nMeasured on {machine()}.\n"


@dataclass
class Chart:
    """For each label, a bar of each series."""

    name: str
    title: str
    labels: Sequence[str]
    seconds: dict[str, list[float]]

    def svg(self) -> str:
        width, left, top, bar = 760, 130, 64, 11
        group = bar * len(self.seconds) + 9
        scale = (width - left - 50) / max(map(max, self.seconds.values()))

        def text(x: float, y: float, content: str, style: str = "") -> str:
            return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'

        def box(x: float, y: float, length: float, colour: str) -> str:
            return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.1f}" height="{bar - 1}" fill="{colour}"/>'

        shapes = ['<rect width="100%" height="100%" fill="white"/>', text(12, 22, self.title, 'font-size="15"')]
        for place, ((series, values), colour) in enumerate(zip(self.seconds.items(), COLOURS, strict=True)):
            shapes += [box(left + 210 * place, 36, bar, colour), text(left + 210 * place + 16, 45, series)]
            for row, value in enumerate(values):
                y = top + row * group + place * bar
                shapes.append(box(left, y, value * scale, colour))
                shapes.append(text(left + value * scale + 4, y + 9, f"{value:.2f}", 'font-size="10"'))
        for row, label in enumerate(self.labels):
            shapes.append(text(left - 8, top + (row + 0.5) * group, label, 'text-anchor="end"'))
        frame = f'viewBox="0 0 {width} {top + group * len(self.labels)}" font-family="sans-serif" font-size="12"'
        return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame} fill="#1f2328">', *shapes, "</svg>\n"])


def write_into(page: Path, result: Table | Chart) -> None:
    if isinstance(result, Chart):
        page.with_name(f"{result.name}.svg").write_text(result.svg())
        return
    before, start, rest = page.read_text().partition(f"<!-- {result.name} -->\n")
    _, end, after = rest.partition("<!-- end -->\n")
    if not end:
        raise BenchmarkError(f"{page} has no place for the table {result.name}")
    page.write_text(before + start + result.markdown() + end + after)
