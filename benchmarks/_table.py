"""A benchmark's results, as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    target: str
    columns: Sequence[str]
    method: str = ""
    rows: list[list[str]] = field(default_factory=list)
    headlines: list[list[str]] = field(default_factory=list)
    met: bool = True

    def add(self, *cells: object, met: bool, known: bool = False) -> None:
        """A `known` miss, which the docs explain, is shown as a miss but does not fail the run."""
        self.rows.append([*map(str, cells), "yes" if met else "**no** (known)" if known else "**no**"])
        self.met &= met or known

    def note(self, *cells: object) -> None:
        """A row for comparison, which has no target."""
        self.rows.append([*map(str, cells), ""])

    def headline(self, measure: str, figure: str) -> None:
        """A result that the README repeats."""
        self.headlines.append([measure, figure])

    def __str__(self) -> str:
        header = [*self.columns, "Met"]
        lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *self.rows)]
        return "\n".join([f"## {self.title}", "", f"Goal: {self.target}. {self.method}".strip(), "", *lines])
