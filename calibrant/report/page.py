"""One HTML file that works offline. Whatever text goes in is escaped."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from calibrant.io.atomic import write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from calibrant.annotators import Annotator

TEMPLATES = Environment(loader=PackageLoader("calibrant.report", ""), autoescape=True)

# A fixed salt and no date make equal figures equal bytes.
_SVG_SETTINGS: Any = {"svg.hashsalt": "calibrant", "svg.fonttype": "none"}
_SVG_METADATA = {"Date": None, "Creator": None}

_LONG_WORD = 24  # characters; a longer one, such as a hash, may break anywhere
_PROSE = 30  # characters; a column with a longer cell is read from the left
_LETTER, _PADDING = 0.68, 1.2  # in ems, for the widest of the usual fonts
_EMS_ON_PAPER = 85  # across A4, in the smallest type of head.html


def blind_spots(annotator: "Annotator", undetected: Sequence[str] = ()) -> str:
    """What no figure on a page can show. `undetected`: conditions that the labeler misses."""
    if not annotator.columns:
        return (
            "Matching text can't see meaning. It can count a right answer in other words as "
            "wrong, and a wrong one that shares the reference's words as right. Nor can it tell "
            "whether the reference itself is right."
        )
    said = (
        f"The labeler reads only whether a text reports each of {len(annotator.columns)} "
        "conditions. It can't see other findings, severity, size or change over time, so a "
        "draft that is wrong about those can count as right."
    )
    if undetected:
        said += f" This labeler also can't detect: {', '.join(undetected)}."
    return said


@dataclass
class Page:
    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def opening(
        self, answer: Sequence[str], date: str, blind_spots: str, alarm: bool = False
    ) -> None:
        """The answer in plain words, "As of `date`.", and what can't be seen."""
        said = {"answer": answer, "date": date, "blind_spots": blind_spots, "alarm": alarm}
        self.blocks.append({"kind": "opening", **said})

    def summary(self, *sentences: str) -> None:
        """What a reader in a hurry must know, set apart."""
        self.blocks.append({"kind": "summary", "sentences": sentences})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def points(self, points: Sequence[str]) -> None:
        self.blocks.append({"kind": "list", "points": points})

    def table(self, table: pd.DataFrame, caption: str = "") -> None:
        """Floats show three decimals: pass strings for any other format. The index is left out."""
        rows = [[_cell(value) for value in row] for row in table.itertuples(index=False)]
        columns = [str(name) for name in table.columns]
        content = {"caption": caption, "columns": columns, "rows": rows}
        self.blocks.append({"kind": "table", **content, **_layout(columns, rows)})

    def figure(self, figure: "Figure", caption: str) -> None:
        import matplotlib  # pages without figures don't wait for it

        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        svg = io.BytesIO()
        with matplotlib.rc_context(_SVG_SETTINGS):
            figure.savefig(svg, format="svg", metadata=_SVG_METADATA)
        data = base64.b64encode(svg.getvalue()).decode()
        self.blocks.append({"kind": "figure", "caption": caption, "data": data})

    def save(self, path: Path) -> None:
        html = TEMPLATES.get_template("page.html").render(title=self.title, blocks=self.blocks)
        write_whole(path, html)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "\N{EN DASH}"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _layout(columns: list[str], rows: list[list[str]]) -> dict[str, Any]:
    """How each column is set, and the least width of the table with no word broken."""
    styles, ems = [], 0.0
    for name, *cells in zip(columns, *rows, strict=True):
        word = max(map(len, " ".join([name, *cells]).split()), default=0)
        marks = {"long": word > _LONG_WORD, "prose": any(len(cell) > _PROSE for cell in cells)}
        styles.append({"class": " ".join(mark for mark in marks if marks[mark]) or None})
        ems += min(word, _LONG_WORD) * _LETTER + _PADDING
    return {"styles": styles, "ems": round(ems) or 1, "crowded": ems > _EMS_ON_PAPER}
