"""A bar chart of speed ratios, each with a mark at its target, as SVG."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TOP = 330, 360, 28, 40


@dataclass
class Bar:
    label: str
    ratio: float
    target: float


def write_chart(path: Path, bars: list[Bar]) -> None:
    scale = BAR_WIDTH / max(max(bar.ratio, bar.target) for bar in bars)
    width, height = LABEL_WIDTH + BAR_WIDTH + 20, TOP + ROW_HEIGHT * len(bars) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Muster\'s rows per second over its peer\'s, on the'
        " click log. A black mark is the target.</text>",
    ]
    for number, bar in enumerate(bars):
        y, label = TOP + number * ROW_HEIGHT, escape(bar.label)
        lines += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{bar.ratio * scale:.0f}" height="20"'
            ' fill="#2a6fb0"/>',
            f'<text x="{LABEL_WIDTH + 6}" y="{y + 15}" fill="white">{bar.ratio:.1f}</text>',
            f'<rect x="{LABEL_WIDTH + bar.target * scale:.0f}" y="{y - 2}" width="2" height="24"/>',
        ]
    path.write_text("\n".join([*lines, "</svg>", ""]))
