"""A benchmark's results, as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass, field

MISSED = "**no**"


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
        """A `known` miss, which the method explains, is shown as a miss but does not fail the run."""
        self.rows.append([*map(str, cells), "yes" if met else MISSED])
        self.met &= met or known

    def note(self, *cells: object) -> None:
        """A row for comparison, which has no target."""
        self.rows.append([*map(str, cells), ""])

    def headline(self, measure: str, figure: str) -> None:
        """A result that the README repeats."""
        self.headlines.append([measure, figure])

    @property
    def misses(self) -> list[str]:
        """The first cell of each row that misses its goal."""
        return [row[0] for row in self.rows if row[-1] == MISSED]

    def __str__(self) -> str:
        rows = [[*self.columns, "Met"], *self.rows]
        if not any(row[-1] for row in self.rows):
            rows = [row[:-1] for row in rows]
        goal = f"Goal: {self.target}." if self.target else ""
        return "\n\n".join([f"### {self.title}", f"{self.method} {goal}".strip(), markdown(*rows)])


def markdown(header: Sequence[str], *rows: Sequence[str]) -> str:
    rule = "|" + "---|" * len(header)
    first, *rest = ("| " + " | ".join(row) + " |" for row in (header, *rows))
    return "\n".join([first, rule, *rest])
