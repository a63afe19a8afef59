"""A batch of decisions as a table, and as one page that needs no network."""

import base64
import io
import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from calibrant.annotators import Annotator
from calibrant.cohorts.studies import field_columns
from calibrant.conditions import UNCERTAIN, reported
from calibrant.io.tables.write import write_table
from calibrant.live.ledger import PAGE, TABLE
from calibrant.live.release import Release
from calibrant.prompts import FIELD
from calibrant.report.page import TEMPLATES

COLUMNS = [
    *("study_id", "patient_id", "date", "decision", "reason", "draft", "findings", "score"),
    *("threshold", "p_value", "release", "decided_at", "accession", "file"),
]
_NOT_OF_ANSWERS = ["findings", "accession", "file"]


def save_batch(decided: pd.DataFrame, release: Release, holds: list[str], folder: Path) -> None:
    write_table(decision_table(decided, release), folder / TABLE)
    _save_page(decided, release, holds, folder / PAGE)


def decision_table(decided: pd.DataFrame, release: Release) -> pd.DataFrame:
    """What a user is given of the ledger's decisions."""
    annotator, fields = release.annotator, field_columns(decided)
    wanted = pd.Index(["passed", *COLUMNS, *annotator.columns, *fields])
    decided = decided.reindex(columns=wanted)  # There may be no rows, and so no columns.
    labels = decided[list(annotator.columns)].to_numpy()
    table = decided.assign(
        decision=np.where(decided["passed"], "pass", "review"),
        findings=["; ".join(_findings(row, annotator)) for row in labels],
        score=decided["score"].replace(-np.inf, np.nan),
    )
    table = table.sort_values(["date", "study_id"])
    if not release.takes_questions:
        return table[COLUMNS]
    names = {"study_id": "id", "patient_id": "user_id"}
    plain = {column: column.removeprefix(FIELD) for column in fields}
    names |= {old: new for old, new in plain.items() if new not in (*COLUMNS, *names.values())}
    return table[[*COLUMNS, *fields]].drop(columns=_NOT_OF_ANSWERS).rename(columns=names)


def _findings(labels: np.ndarray, annotator: Annotator) -> list[str]:
    """What a text calls present or uncertain. The last label says that nothing is."""
    return [
        annotator.columns[at] + (" (uncertain)" if labels[at] == UNCERTAIN else "")
        for at in np.flatnonzero(reported(labels[:-1]))
    ]


def _save_page(decided: pd.DataFrame, release: Release, holds: list[str], path: Path) -> None:
    """Studies for review come first."""
    rows = decided.sort_values(["passed", "date", "study_id"]).to_dict("records")
    page = TEMPLATES.get_template("triage.html").stream(
        release=release,
        holds=holds,
        by_batch=decided["p_value"].notna().any(),
        total=len(decided),
        passed=decided["passed"].sum(),
        reasons=Counter(decided.loc[~decided["passed"], "reason"]).most_common(),
        decided_at=decided["decided_at"].iloc[0],
        studies=(_card(row, release) for row in rows),
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(page)


def _card(study: dict[Any, Any], release: Release) -> dict[str, Any]:
    annotator = release.annotator
    labels = np.array([study[name] for name in annotator.columns])
    drafted = study["sample"] >= 0
    numbers = {
        name: f"{study[column]:.3f}"
        for name, column in [("score", "score"), ("threshold", "threshold"), ("p", "p_value")]
        if math.isfinite(study[column])
    }
    return study | {
        "image": _jpeg(study["pixels"]) if isinstance(study["pixels"], bytes) else None,
        "fields": {
            name.removeprefix(FIELD): cell
            for name, cell in study.items()
            if name.startswith(FIELD) and pd.notna(cell)
        },
        "drafted": drafted,
        "findings": _findings(labels, annotator),
        "numbers": numbers,
        "dissent": _dissent(study, labels, annotator) if drafted else [],
    }


def _dissent(
    study: dict[Any, Any], draft: np.ndarray, annotator: Annotator
) -> list[dict[str, Any]]:
    """The samples whose findings differ from the draft's, each once; without any, whose texts."""
    counts = Counter(study["texts"])
    if not annotator.columns:
        others = (text for text in counts if text != study["draft"])
        return [{"text": text, "count": counts[text], "adds": [], "omits": []} for text in others]
    called = reported(np.reshape(study["labels"], (len(study["texts"]), len(draft)))[:, :-1])
    own, names = reported(draft[:-1]), np.array(annotator.columns[:-1])
    return [
        {"text": text, "count": counts[text], "adds": names[has & ~own], "omits": names[own & ~has]}
        for text, has in dict(zip(study["texts"], called, strict=True)).items()
        if (has != own).any()
    ]


def _jpeg(pixels: bytes) -> str:
    side, data = math.isqrt(len(pixels)), io.BytesIO()
    Image.frombytes("L", (side, side), pixels).save(data, "JPEG", quality=90)
    return base64.b64encode(data.getvalue()).decode()
