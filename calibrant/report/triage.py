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
from calibrant.live.ruling_out import FINDINGS, NOTHING_RULED_OUT, SEPARATOR
from calibrant.prompts import FIELD
from calibrant.report.page import TEMPLATES, blind_spots
from calibrant.review.disputes import disputed

COLUMNS = [
    *("study_id", "patient_id", "date", "decision", "reason", "draft", "findings", "score"),
    *("threshold", "p_value", "release", "decided_at", "accession", "file", "not_ruled_out"),
]
_NOT_OF_ANSWERS = ["findings", "accession", "file", "not_ruled_out"]
_DISPUTED = 0.2  # the share of the other samples that it takes to mark a sentence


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
        # Older batches lack it, and an empty cell would say that all is ruled out.
        not_ruled_out=decided["not_ruled_out"].astype(object).fillna(NOTHING_RULED_OUT),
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
        answer=[*holds, *filter(None, [release.caveat()]), *_answer(decided, release)],
        alarm=bool(holds or release.caveat()),
        date=decided["decided_at"].iloc[0][:16].replace("T", " ") + " UTC",
        blind_spots=_unseen(release),
        by_batch=decided["p_value"].notna().any(),
        reasons=Counter(decided.loc[~decided["passed"], "reason"]).most_common(),
        studies=(_card(row, release) for row in rows),
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(page)


def _answer(decided: pd.DataFrame, release: Release) -> list[str]:
    total, passed = len(decided), decided["passed"].sum()
    said = [f"{passed:,} of {total:,} studies pass, and {total - passed:,} go to review."]
    if passed < total:
        said.append("To read them and record verdicts, run `calibrant review`.")
    return [release.worded(sentence) for sentence in said]


def _unseen(release: Release) -> str:
    said = blind_spots(release.annotator, release.settings.undetected)
    if not release.settings.has_verdicts:
        return said
    people = "What passes rests on people's verdicts, and so misses what they overlook."
    return f"{people} Findings are the labeler's. {said}" if release.annotator.columns else people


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
        "sentences": _sentences(study) if drafted else [],
        **_ruled_out(study["not_ruled_out"], release),
        "dissent": _dissent(study, labels, annotator) if drafted else [],
    }


def _sentences(study: dict[Any, Any]) -> list[tuple[str, str]]:
    """The draft's sentences, each with how many samples dispute it, or ""."""
    others = [text for at, text in enumerate(study["texts"]) if at != study["sample"]]
    said = "Disputed by {:.0f} of {} other samples"
    return [
        (one.text, said.format(one.share * len(others), len(others)) * (one.share >= _DISPUTED))
        for one in disputed(study["draft"], others)
    ]


def _ruled_out(not_ruled_out: str, release: Release) -> dict[str, list[str]]:
    """The findings that are listed for every study are set apart, or they would hide the rest."""
    listed, never = not_ruled_out.split(SEPARATOR), release.ruling_out and release.ruling_out.never
    return {
        "ruled_out": [name for name in FINDINGS if name not in listed],
        "possible": [name for name in FINDINGS if name in listed and name not in (never or [])],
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
