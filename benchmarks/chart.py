"""One bar chart, as SVG that reads on light and dark pages."""

from __future__ import annotations

from html import escape

_LEFT = 220
_BAR_WIDTH = 400
_ROW = 30


def bar_chart(title: str, bars: list[tuple[str, float, bool]]) -> str:
    """Each bar has a label, its seconds, and whether it stands out."""
    longest = max(seconds for _, seconds, _ in bars)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{50 + _ROW * len(bars)}" role="img" '
        'font-family="sans-serif" font-size="14" fill="#24292f">',
        f'<title>{escape(title)}</title><rect width="100%" height="100%" rx="6" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (label, seconds, stands_out) in enumerate(sorted(bars, key=lambda bar: -bar[1])):
        top = 40 + row * _ROW
        width = _BAR_WIDTH * seconds / longest
        colour = "#0969da" if stands_out else "#afb8c1"
        lines += [
            f'<text x="{_LEFT - 10}" y="{top + 15}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{width:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{_LEFT + width + 6:.1f}" y="{top + 15}">{seconds * 1000:.0f} ms</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
