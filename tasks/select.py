"""Decide the test drafts, and certify a threshold for later ones."""

import math
from typing import Any

import pandas as pd

from calibrant.alignment.selector import Selector
from calibrant.alignment.splits import UNUSED, Shares, refuse_shared_patients
from calibrant.conformal.selection.summary import outcome, shortfalls, without_calibration
from calibrant.io.artifacts import read_parquet, write_json, write_metrics, write_parquet
from calibrant.tasks.outputs import DATA, FEATURES, read_drafting, read_sample
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    annotator = read_drafting().annotator
    drafts = read_parquet(FEATURES, ["draft", "gate", *annotator.columns])
    scored = read_parquet(DATA / "fit/scores.parquet").join(drafts)
    scored["finding"] = annotator.strata(drafts[list(annotator.columns)].to_numpy())
    decisions, certificate, reasons = _decide(scored, params)
    normal = read_parquet(DATA / "fit/normal_draft.parquet").assign(finding="normal")
    baseline = {"fixed_normal_draft": _metrics(_decide(normal, params)[0], params)}

    write_parquet(decisions, DATA / "select/decisions.parquet")
    promise = {"alpha": params.select.alpha, "delta": params.select.delta}
    write_json(promise | certificate, DATA / "select/certificate.json")
    write_json({"reasons": reasons}, DATA / "select/shortfalls.json")
    write_metrics(_metrics(decisions, params) | baseline, DATA / "metrics/select.json")


def _decide(scored: pd.DataFrame, params: Params) -> tuple[pd.DataFrame, dict[str, Any], list[str]]:
    """The test studies' decisions, the certificate, and why any stratum passed nothing."""
    settings, sample = params.select, read_sample()
    scored, learned = scored[scored["split"] != UNUSED], (scored["split"] == "training").any()
    share = Shares(**params.split.model_dump()).calibration if learned and not sample else 1
    break_ties = settings.break_ties or not learned  # many drafts agree with all their samples
    calibrates = (scored["split"] == "calibration").to_numpy()
    refuse_shared_patients(scored["patient_id"].to_numpy(), calibrates)
    known, new = scored[calibrates], scored[scored["split"] == "test"].drop(columns="split")
    if known.empty:
        return (
            new.assign(p_value=1.0, selected=False, certified=False, over_limit=False),
            {"thresholds": {}, "most_studies": None},
            [f"Nothing passed: {without_calibration(settings.alpha, share)}"],
        )
    delta = settings.delta * sample.get("share_of_delta", 1)
    selector = Selector(settings.alpha, delta, break_ties=break_ties, random_state=params.seed).fit(
        *(known[name] for name in ("score", "aligned", "patient_id")),
        strata=known.get(settings.strata),
        most_studies=sample.get("most_studies"),
    )
    rows, strata = (new["score"], new["patient_id"]), new.get(settings.strata)
    selection = selector.select(*rows, strata=strata)
    decisions = new.assign(
        p_value=selection.p_values,
        selected=selection.selected,
        certified=selector.decide(*rows, strata=strata)["passed"].to_numpy(),
        over_limit=selection.over_limit,
    )
    thresholds = {
        name or "all": bar if bar < math.inf else None for name, bar in selector.thresholds_.items()
    }
    certificate = {"thresholds": thresholds, "most_studies": selector.most_studies_}
    return decisions, certificate, shortfalls(selection, share)


def _metrics(decisions: pd.DataFrame, params: Params) -> dict[str, Any]:
    aligned = decisions["aligned"].to_numpy()
    batch = {"alpha": params.select.alpha, "candidates": len(decisions)}
    if (decisions["judged_by"] == "").any():  # Then no error can be counted.
        certified = {"passed": decisions["certified"].sum()}
        return batch | {"passed": decisions["selected"].sum(), "certified": certified}
    return {
        **batch,
        "errors_by": next(iter(decisions["judged_by"]), None),
        "error_if_all_passed": 1 - aligned.mean() if len(aligned) else None,
        **outcome(decisions["selected"].to_numpy(), aligned),
        "certified": outcome(decisions["certified"].to_numpy(), aligned),
    }
