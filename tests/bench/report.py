"""Samples as Markdown tables."""

from statistics import median, quantiles

from comparisons import Comparison
from measures import Sample

SCALES = {"ms": 1e3, "µs": 1e6, "ns": 1e9, "B": 1, "instructions": 1}


def table(comparison: Comparison, samples: dict[str, list[Sample]]) -> str:
    """`samples` has each row's samples, in the order of the rounds."""
    rows = [_cells(comparison, name, samples) for name in samples]
    headings = [heading for heading in rows[0] if any(row.get(heading) for row in rows)]
    lines = [headings, ["---", *["---:"] * len(headings[1:])]]
    lines += [[row.get(heading, "") for heading in headings] for row in rows]
    return f"### {comparison.title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cells(comparison: Comparison, name: str, samples: dict[str, list[Sample]]) -> dict[str, str]:
    """Growth is from the row above, where their names are alike up to a comma."""
    names = list(samples)
    first, above = names[0], names[max(0, names.index(name) - 1)]
    own, base = samples[name], samples[first]
    grows = above != name and above.partition(", ")[0] == name.partition(", ")[0]
    cost = median(sample.cost for sample in own) * SCALES[comparison.unit]
    cells = {
        "": name,
        f"{comparison.unit} per {comparison.per}": _figure(cost),
        f"÷ {first}": "" if own is base else _ratio(own, base),
        f"{first} ÷": "" if own is base else _ratio(base, own),
        "Growth": _ratio(own, samples[above]) if grows else "",
    }
    for heading in own[0].columns:
        cells[heading] = _figure(median(sample.columns[heading] for sample in own))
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
    """Three significant digits, or the whole number if it has more or is exact."""
    return f"{number:,.0f}" if number >= 99.95 or number % 1 == 0 else f"{number:#.3g}"
