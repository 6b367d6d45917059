"""The rounds as tables and a chart. A ratio is taken within a round, since the machine's speed drifts."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from loadtests.bench.rows import Ratio
from loadtests.bench.startup import ROUTES, UPSTREAMS
from loadtests.bench.streams import STREAMS
from loadtests.bench.wrk import Sample

Rounds = Sequence[Mapping[str, Sample]]
Times = Sequence[Mapping[str, float]]

CHARTED = {
    "A page: a token, three parts, filters, a sort and gzip": ("page", "Node page"),
    "Pick 3 fields from two lists of 80": ("pick, no log", "Node pick"),
    "Merge two 20 KB parts": ("merge, no log", "Node merge"),
    "Merge two small parts": ("two calls", "Node two calls"),
}
"""Our run and Node's, by their title."""


def medians(rounds: Rounds, run: str) -> Sample:
    return Sample(*map(median, zip(*(each[run] for each in rounds), strict=True)))


def _verdict(value: float, target: float | None, at_least: bool, unit: str = "x") -> str:
    if target is None:
        return ""
    is_met = value >= target if at_least else value <= target
    return f"{target:g}{unit}, {'met' if is_met else '**missed**'}"


def _log(rounds: Rounds, run: str) -> str:
    return "on" if medians(rounds, run).log_lines > 0.5 else "off"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _head(*titles: str) -> str:
    return f"{_row(*titles)}\n{'|---' * len(titles)}|"


def ratio_table(ratios: Sequence[Ratio], rounds: Rounds) -> Iterator[str]:
    yield _head("Measure", "Access log", "Median", "Lowest to highest", "Target", "Aim")
    for ratio in ratios:
        values = [getattr(each[ratio.run], ratio.field) / getattr(each[ratio.against], ratio.field) for each in rounds]
        logs = " against ".join(dict.fromkeys(_log(rounds, run) for run in (ratio.run, ratio.against)))
        verdicts = (_verdict(median(values), target, ratio.field == "rate") for target in (ratio.must, ratio.aim))
        yield _row(ratio.title, logs, f"{median(values):.2f}x", f"{min(values):.2f} to {max(values):.2f}", *verdicts)


def run_table(rounds: Rounds) -> Iterator[str]:
    yield _head("Run", "Access log", "Requests a second", "p50, ms", "p99, ms", "CPU per request, µs", "Peak MiB")
    for run in rounds[0]:
        it = medians(rounds, run)
        figures = (f"{it.rate:,.0f}", f"{it.p50_ms:.2f}", f"{it.p99_ms:.2f}", f"{it.cpu_us:,.0f}")
        yield _row(run, _log(rounds, run), *figures, f"{rounds[-1][run].peak_mib:.0f}")


def streams(kib: float) -> str:
    return f"Memory for each of {STREAMS:,} open streams: {kib:.0f} KiB. Target: {_verdict(kib, 60, False, ' KiB')}."


def startup_table(ours: Times, theirs: Times = ()) -> Iterator[str]:
    compared = ("The other tree", "Ratio", "Target") if theirs else ()
    yield _head(f"{ROUTES:,} routes on {UPSTREAMS} upstreams", "Seconds", *compared)
    for name in ours[0]:
        cells = [name, f"{median(each[name] for each in ours):.2f}"]
        if theirs:
            ratio = median(one[name] / other[name] for one, other in zip(ours, theirs, strict=True))
            verdict = _verdict(ratio, 0.2 if name in ("Start", "Reload") else None, False)
            cells += [f"{median(each[name] for each in theirs):.2f}", f"{ratio:.2f}x", verdict]
        yield _row(*cells)


def chart(rounds: Rounds) -> str:
    parts, y = [], 8
    for title, (ours, theirs) in CHARTED.items():
        rates = {"resilient-gateway": medians(rounds, ours).rate, "Node": medians(rounds, theirs).rate}
        parts.append(f'<text x="12" y="{y + 18}" font-weight="bold">{title}: requests a second</text>')
        for (label, rate), colour in zip(rates.items(), ("#3455d1", "#9aa4b2"), strict=True):
            y += 28
            width = max(1, 420 * rate / max(rates.values()))
            parts.append(f'<text x="140" y="{y + 15}" text-anchor="end">{label}</text>')
            parts.append(f'<rect x="148" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>')
            parts.append(f'<text x="{154 + width:.0f}" y="{y + 15}">{rate:,.0f}</text>')
        y += 36
    top = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y}" font-family="sans-serif" font-size="14">'
    return "\n".join([top, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
