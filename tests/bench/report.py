"""Samples as Markdown tables."""

from statistics import median, quantiles

from comparisons import Comparison
from measures import Sample

SCALES = {"ms": 1e3, "µs": 1e6, "ns": 1e9, "B": 1}


def table(comparison: Comparison, samples: dict[str, list[Sample]]) -> str:
    """`samples` has each row's samples, in the order of the rounds."""
    first = next(iter(samples))
    rows = [_cells(comparison, name, samples[name], first, samples[first]) for name in samples]
    headings = list(rows[0])
    lines = [headings, ["---", *["---:"] * len(headings[1:])], *(row.values() for row in rows)]
    return f"### {comparison.title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cells(
    comparison: Comparison, name: str, own: list[Sample], first: str, base: list[Sample]
) -> dict[str, str]:
    cost = median(sample.cost for sample in own) * SCALES[comparison.unit]
    cells = {
        "": name,
        f"{comparison.unit} per {comparison.per}": _figure(cost),
        f"÷ {first}": "" if own is base else _ratio(own, base),
        f"{first} ÷": "" if own is base else _ratio(base, own),
    }
    if traffic := [sample.traffic for sample in own if sample.traffic]:
        cells["Requests/s"] = _figure(median(run.responses / run.seconds for run in traffic))
        cells["p50 ms"] = _figure(median(run.p50 for run in traffic) * 1e3)
        cells["p99 ms"] = _figure(median(run.p99 for run in traffic) * 1e3)
    if memory := [sample.memory for sample in own if sample.memory]:
        cells["Memory MiB"] = _figure(median(memory) / 2**20)
    return cells


def _ratio(above: list[Sample], below: list[Sample]) -> str:
    """The median and quartiles of the ratios within rounds, where the machine's drift cancels."""
    ratios = [a.cost / b.cost for a, b in zip(above, below, strict=True)]
    if len(ratios) == 1:
        return f"{ratios[0]:.2f}"
    low, middle, high = quantiles(ratios, method="inclusive")
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def _figure(number: float) -> str:
    """Three significant digits, or the whole number if it has more."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"
