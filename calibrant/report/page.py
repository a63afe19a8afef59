"""One HTML file that works offline. Whatever text goes in is escaped."""

import base64
import hashlib
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from calibrant.io.atomic import write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from calibrant.annotators import Annotator

# A stage's page must repeat to the byte, so it can't read the clock. Where the data have no date,
# it shows its file's. Only a file on disk has one: elsewhere `lastModified` may be just now.
_FILE_DATE = (
    'if (location.protocol === "file:") document.querySelector(".date").textContent = '
    '`This file was saved on ${new Date(document.lastModified).toLocaleDateString("sv")}. '
    "Its data have no dates, and may be older.`"
)
_CODE = re.compile(r"`(calibrant [^`]+|\w+(?:\.\w+)+)`")


def _with_code(text: str) -> Markup:
    """Escaped, with commands and settings in backticks set as code. Other backticks stay."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(text))))


TEMPLATES = Environment(loader=PackageLoader("calibrant.report", ""), autoescape=True)
TEMPLATES.filters["with_code"] = _with_code

# A fixed salt and no date make equal figures equal bytes.
_SVG_SETTINGS: Any = {"svg.hashsalt": "calibrant", "svg.fonttype": "none"}
_SVG_METADATA = {"Date": None, "Creator": None}

_LONG_WORD = 24  # characters; a longer one, such as a hash, may break anywhere
_SHORT, _PROSE = 16, 30  # characters; a column with a cell past the second is read from the left
_LETTER, _PADDING = 0.68, 1.2  # in ems, for the widest of the usual fonts
_EMS_AT_EASE, _EMS_ON_PAPER = 70, 85  # across A4: in small type, and in the smallest of head.html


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
        self, answer: Sequence[str], date: str | None, blind_spots: str, alarm: bool = False
    ) -> None:
        """The answer in plain words, "As of `date`." or else the file's, and what can't be seen."""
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
        undated = any(block["kind"] == "opening" and not block["date"] for block in self.blocks)
        html = TEMPLATES.get_template("page.html").render(
            title=self.title,
            blocks=self.blocks,
            script=Markup(_FILE_DATE) if undated else None,
            script_hash=base64.b64encode(hashlib.sha256(_FILE_DATE.encode()).digest()).decode(),
        )
        write_whole(path, html)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "\N{EN DASH}"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _layout(columns: list[str], rows: list[list[str]]) -> dict[str, Any]:
    """How each column is set, and the least width of the table with no word broken."""
    cells = list(zip(columns, *rows, strict=True))
    words = [max(map(len, " ".join(column).split()), default=0) for column in cells]
    lines = [max(map(len, column[1:]), default=0) for column in cells]
    widths = [min(word, _LONG_WORD) for word in words]
    # Short cells, such as intervals, stay on one line if paper has the room.
    whole = [max(word, line * (line <= _SHORT)) for word, line in zip(widths, lines, strict=True)]
    roomy = _ems(whole) <= _EMS_AT_EASE
    marks = [
        {"long": word > _LONG_WORD, "prose": line > _PROSE, "short": roomy and line <= _SHORT}
        for word, line in zip(words, lines, strict=True)
    ]
    ems = _ems(whole if roomy else widths)
    styles = [{"class": " ".join(filter(mark.get, mark)) or None} for mark in marks]
    return {"styles": styles, "ems": ems, "crowded": ems > _EMS_ON_PAPER}


def _ems(widths: list[int]) -> int:
    return round(sum(widths) * _LETTER + len(widths) * _PADDING) or 1
