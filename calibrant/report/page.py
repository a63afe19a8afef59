"""One HTML file that works offline. Whatever text goes in is escaped."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from calibrant.io.atomic import write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEMPLATES = Environment(loader=PackageLoader("calibrant.report", ""), autoescape=True)

# A fixed salt and no date make equal figures equal bytes.
_SVG_SETTINGS: Any = {"svg.hashsalt": "calibrant", "svg.fonttype": "none"}
_SVG_METADATA = {"Date": None, "Creator": None}


@dataclass
class Page:
    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def summary(self, *sentences: str) -> None:
        """What a reader in a hurry must know, set apart."""
        self.blocks.append({"kind": "summary", "sentences": sentences})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def table(self, table: pd.DataFrame, caption: str = "") -> None:
        """Floats show three decimals: pass strings for any other format. The index is left out."""
        rows = [[_cell(value) for value in row] for row in table.itertuples(index=False)]
        self.blocks.append(
            {"kind": "table", "caption": caption, "columns": list(table.columns), "rows": rows}
        )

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
