"""The trade-offs of one model as a page with curves."""

import math
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from npuc.report.document import Document
from npuc.report.exploration import GENERATORS, Section, brief, notes_of, sections_of

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 1040, 340, 64, 44, 14
_TICKS = 6


def trade_offs_page(document: Document) -> bytes:
    """It needs neither a network nor a script."""
    sections = [*map(_section_html, sections_of(document))]
    sections += [f'<p class="absent">{escape(x)}</p>' for x in (*notes_of(document), *document["warnings"])]
    folder = files("npuc.report") / "page"
    text = Template((folder / "exploration.html").read_text(encoding="utf-8")).substitute(
        title=escape(document["model"]),
        target=escape(document["target"]),
        style=(folder / "report.css").read_text(encoding="utf-8"),
        sections="\n".join(sections),
    )
    return text.encode(errors="replace")


def _section_html(section: Section) -> str:
    head = "".join(f"<th>{x}</th>" for x in (*section.headers, "Config lines"))
    rows = (
        "".join(f"<td>{cell}</td>" for cell in row)
        + f'<td><div class="lines"><pre>{escape(point["config"]) or "# as it is"}</pre></div></td>'
        for row, point in zip(section.rows, section.points, strict=True)
    )
    return (
        f'<section><h2>{section.title}</h2>\n<div class="panel">{_chart(section)}</div>\n'
        f'<div class="panel scroll flush"><table><thead><tr>{head}</tr></thead><tbody>\n'
        + "".join(f"<tr>{row}</tr>\n" for row in rows)
        + "</tbody></table></div></section>"
    )


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that span the values and zero."""
    low, high = min(0, *values), max(1e-6, *values)
    unit = 10.0 ** math.floor(math.log10((high - low) / _TICKS))
    step = next(unit * x for x in (1, 2, 5, 10) if unit * x * _TICKS >= high - low)
    return [step * i for i in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _chart(section: Section) -> str:
    (x_label, *_), (y_label, *_) = section.axes
    xs, ys = ([point[key] / unit for point in section.points] for _, key, unit in section.axes)
    x_ticks, y_ticks, floor, right = _ticks(xs), _ticks(ys), _HEIGHT - _BOTTOM, _WIDTH - _MARGIN

    def place(value: float, ticks: Sequence[float], start: int, end: int) -> int:
        return round(start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start))

    parts = [
        f'<text x="{(_LEFT + right) // 2}" y="{_HEIGHT - 6}" text-anchor="middle">{x_label}</text>',
        f'<text transform="translate(12 {floor // 2}) rotate(-90)" text-anchor="middle">{y_label}</text>',
    ]
    for tick in x_ticks:
        x = place(tick, x_ticks, _LEFT, right)
        parts.append(f'<text x="{x}" y="{floor + 18}" text-anchor="middle">{tick:,g}</text>')
    for tick in y_ticks:
        y = place(tick, y_ticks, floor, _MARGIN)
        parts.append(f'<path d="M{_LEFT} {y}H{right}" stroke="var(--rule)"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{tick:,g}</text>')
    for row, codegen in enumerate(dict.fromkeys(point["codegen"] for point in section.points)):
        name, colour = GENERATORS[codegen]
        own = [
            (place(x, x_ticks, _LEFT, right), place(y, y_ticks, floor, _MARGIN), brief(point))
            for x, y, point in zip(xs, ys, section.points, strict=True)
            if point["codegen"] == codegen
        ]
        line = " ".join(f"{x},{y}" for x, y, _ in own)
        parts += [
            f'<g class="{colour}" fill="var(--c)">',
            f'<polyline points="{line}" fill="none" stroke="var(--c)" stroke-width="2"/>',
            *(
                f'<circle cx="{x}" cy="{y}" r="4"><title>{escape(text)}</title></circle>'
                for x, y, text in own
            ),
            f'<text class="mark" x="{_LEFT + 12}" y="{floor - 28 + 16 * row}">{name}</text></g>',
        ]
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{section.title}">'
    return "".join([opening, *parts, "</svg>"])
