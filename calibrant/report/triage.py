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
from calibrant.conditions import UNCERTAIN, reported
from calibrant.io.tables.write import write_table
from calibrant.live.ledger import PAGE, TABLE
from calibrant.live.release import Release
from calibrant.report.page import TEMPLATES

COLUMNS = [
    *("study_id", "patient_id", "date", "decision", "reason", "draft", "findings", "score"),
    *("threshold", "p_value", "release", "decided_at", "accession", "file"),
]


def save_batch(decided: pd.DataFrame, release: Release, holds: list[str], folder: Path) -> None:
    write_table(decision_table(decided, release.annotator), folder / TABLE)
    _save_page(decided, release, holds, folder / PAGE)


def decision_table(decided: pd.DataFrame, annotator: Annotator) -> pd.DataFrame:
    """What a user is given of the ledger's decisions."""
    labels = decided[list(annotator.columns)].to_numpy()
    table = decided.assign(
        decision=np.where(decided["passed"], "pass", "review"),
        findings=["; ".join(_findings(row, annotator)) for row in labels],
        score=decided["score"].replace(-np.inf, np.nan),
    )
    return table[COLUMNS].sort_values(["date", "study_id"])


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
        studies=(_card(row, release.annotator) for row in rows),
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(page)


def _card(study: dict[Any, Any], annotator: Annotator) -> dict[str, Any]:
    labels = np.array([study[name] for name in annotator.columns])
    drafted = study["sample"] >= 0
    numbers = {
        name: f"{study[column]:.3f}"
        for name, column in [("score", "score"), ("threshold", "threshold"), ("p", "p_value")]
        if math.isfinite(study[column])
    }
    return study | {
        "image": _jpeg(study["pixels"]) if isinstance(study["pixels"], bytes) else None,
        "drafted": drafted,
        "findings": _findings(labels, annotator),
        "numbers": numbers,
        "dissent": _dissent(study, labels, annotator) if drafted else [],
    }


def _dissent(
    study: dict[Any, Any], draft: np.ndarray, annotator: Annotator
) -> list[dict[str, Any]]:
    """The samples whose findings differ from the draft's, each once."""
    called = reported(np.reshape(study["labels"], (len(study["texts"]), len(draft)))[:, :-1])
    own, names = reported(draft[:-1]), np.array(annotator.columns[:-1])
    counts = Counter(study["texts"])
    return [
        {"text": text, "count": counts[text], "adds": names[has & ~own], "omits": names[own & ~has]}
        for text, has in dict(zip(study["texts"], called, strict=True)).items()
        if (has != own).any()
    ]


def _jpeg(pixels: bytes) -> str:
    side, data = math.isqrt(len(pixels)), io.BytesIO()
    Image.frombytes("L", (side, side), pixels).save(data, "JPEG", quality=90)
    return base64.b64encode(data.getvalue()).decode()
