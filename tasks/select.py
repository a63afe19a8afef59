"""Decide the test drafts, and certify a threshold for later ones."""

from pathlib import Path

from calibrant.alignment.decisions import Policy, as_normal_drafts, decide
from calibrant.alignment.splits import Shares
from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import read_parquet, write_json, write_metrics, write_parquet
from calibrant.tasks.settings import Params

DATA = Path("data")


def run(params: Params) -> None:
    drafts = read_parquet(DATA / "features/features.parquet", ["draft", "gate", *CONDITIONS])
    scored = read_parquet(DATA / "fit/scores.parquet").join(drafts)
    policy = Policy(
        params.select.alpha,
        params.select.delta,
        by_finding=params.select.strata == "finding",
        break_ties=params.seed if params.select.break_ties else None,
    )
    share = Shares(**params.split.model_dump()).calibration
    decided = decide(scored, policy, share)
    normal = as_normal_drafts(scored, read_parquet(DATA / "fit/normal_draft.parquet"))
    baseline = {"fixed_normal_draft": decide(normal, policy, share).metrics()}
    write_parquet(decided.table, DATA / "select/decisions.parquet")
    write_json(decided.certificate(), DATA / "select/certificate.json")
    write_json({"reasons": decided.shortfalls}, DATA / "select/shortfalls.json")
    write_metrics(decided.metrics() | baseline, DATA / "metrics/select.json")
