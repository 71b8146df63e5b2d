"""Figures as Markdown."""

from collections.abc import Sequence
from statistics import median


def table(title: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [head, ["---"] * len(head), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def spread(values: Sequence[float]) -> str:
    """The median, with the range."""
    return f"{number(median(values))} ({number(min(values))}–{number(max(values))})"


def ratio_by_round(times: Sequence[float], base: Sequence[float]) -> float:
    """The machine's speed changes from round to round, so a time is compared only with that of the same round."""
    return median(own / other for own, other in zip(times, base, strict=True))


def mebibytes(size: float) -> str:
    return f"{size / (1 << 20):.0f} MiB"
