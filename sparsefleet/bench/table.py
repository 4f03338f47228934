"""The rows of the result, as Markdown."""

from dataclasses import dataclass

HEADER = "| what | sparsefleet | peer | ratio | target |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    what: str
    unit: str
    ours: float | None
    peer: float | None = None
    least_ratio: float | None = None  # of the peer's figure to ours
    below: float | None = None  # a bound on our own figure
    compared: bool = True  # false for what only shows that the work was the same

    @property
    def ratio(self) -> float | None:
        return self.peer / self.ours if self.compared and self.peer and self.ours else None

    def __str__(self) -> str:
        ratio = f"{_digits(self.ratio)}x" if self.ratio else ""
        figures = ("" if one is None else f"{_digits(one)}{self.unit}" for one in (self.ours, self.peer))
        return f"| {' | '.join([self.what, *figures, ratio, self._verdict()])} |"

    def _verdict(self) -> str:
        if self.below and self.ours:
            return f"under {self.below:g}{self.unit}: {'met' if self.ours < self.below else 'MISSED'}"
        if self.least_ratio and self.ratio:
            return f"{self.least_ratio:g}x: {'met' if self.ratio >= self.least_ratio else 'MISSED'}"
        return ""


def _digits(figure: float) -> str:
    """About three that matter."""
    return f"{figure:.{sum(figure < limit for limit in (100, 10, 1))}f}"
