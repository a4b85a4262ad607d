"""The headline comparisons as one SVG chart."""

from html import escape
from statistics import median

from comparisons import COMPARISONS
from measures import Sample

CHARTED = ["echo", "hello", "pipelined", "ws", "https", "get"]
WIDTH, LEFT, ROW = 760, 130, 20
UNIT, LONGEST = 130, 4.2  # pixels for fyke's cost, and the ratio at which a bar is cut off
COLOURS = {"fyke": "#0b7285", "floor": "#ced4da"}
PEER_COLOUR = "#868e96"


def svg(results: dict[str, dict[str, list[Sample]]]) -> str:
    """`results` has the samples of each comparison that was run."""
    title = "CPU time for the same work, as a multiple of fyke's. Shorter is better."
    parts, y = [_text(12, 24, title)], 32
    for name in filter(results.__contains__, CHARTED):
        y += ROW + 8
        parts.append(_text(12, y, COMPARISONS[name].title, 'font-weight="bold"'))
        for row, ratio in _ratios(results[name]):
            y += ROW
            parts += _bar(y, row, ratio)
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + ROW}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#212529">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        *parts,
        "</svg>\n",
    ])


def _ratios(samples: dict[str, list[Sample]]) -> list[tuple[str, float]]:
    ratios = {
        row: median(a.cost / b.cost for a, b in zip(own, samples["fyke"], strict=True))
        for row, own in samples.items()
        if not row.startswith("fyke ")
    }
    return sorted(ratios.items(), key=lambda item: item[1])


def _bar(y: int, row: str, ratio: float) -> list[str]:
    width = round(min(ratio, LONGEST) * UNIT)
    colour = COLOURS.get(row, PEER_COLOUR)
    return [
        _text(LEFT - 8, y, row, 'text-anchor="end"'),
        f'<rect x="{LEFT}" y="{y - 12}" width="{width}" height="15" fill="{colour}"/>',
        _text(LEFT + width + 6, y, f"{'… ' if ratio > LONGEST else ''}{ratio:.2f}"),
    ]


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
