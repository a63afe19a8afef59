"""Calibrate on 300 simulated verdicts on Open-i, without training any network.

    calibrant init work --cohort OPENI && cd work && python benchmarks/verdicts.py LABELS_CSV

A study's samples are the reports of the training studies whose images are nearest to its own. The
CheXpert labeler's reading of each report, from LABELS_CSV, stands in for the labeler. The simulated
reader goes by people's coding of the draft and the reference.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.alignment.selector import Selector
from calibrant.conditions import CONDITIONS
from calibrant.criteria import Texts
from calibrant.criteria.findings import Findings
from calibrant.io.artifacts import read_json, read_parquet, write_parquet
from calibrant.live import verdicts
from calibrant.live.verdicts import CALIBRATION
from calibrant.review import calibration
from calibrant.tasks import outputs
from calibrant.tasks.generate import INGESTED, encode
from calibrant.tasks.settings import Params
from calibrant.tasks.split import split_studies
from calibrant.workspace.ledger import LEDGER
from calibrant.workspace.params import change_params

SETTINGS = {
    "generate.samples": "data/samples.csv",
    "holdout.no_patient_seen": True,
    "holdout.training_share": 0.35,
}
SAMPLES = 5


def run(params: Params, *stages: str) -> None:
    for stage in stages:
        import_module(f"calibrant.tasks.{stage}").run(params)


def with_labels(path: Path, chexpert: pd.DataFrame) -> pd.DataFrame:
    """The studies that the CheXpert labeler has read, with its classes in place of people's."""
    studies = read_parquet(path, ["study_id", "report"])
    studies["uid"] = studies["study_id"].str.extract(r"(\d+)")[0].astype(int)
    return studies.join(chexpert, on="uid", how="inner")


def retrieve(params: Params, training: pd.DataFrame, rest: pd.DataFrame) -> None:
    """Write the table of samples, and what the `label` stage would."""

    def seen(folder: Path, studies: pd.DataFrame) -> np.ndarray:
        found = encode(params, folder, studies["study_id"].tolist())
        return np.array([np.hstack(list(vectors.values())) for _, vectors in found])

    known, new = seen(outputs.TRAINING.parent, training), seen(INGESTED, rest)
    known, new = [(side - known.mean(axis=0)) / known.std(axis=0) for side in (known, new)]
    nearness = new @ (known / np.linalg.norm(known, axis=1, keepdims=True)).T
    samples = training.iloc[np.argsort(-nearness, axis=1)[:, :SAMPLES].ravel()]
    samples = samples.assign(study_id=rest["study_id"].repeat(SAMPLES).to_numpy())
    table = samples[["study_id", "report"]].rename(columns={"report": "text"})
    table.to_csv(str(params.generate.samples), index=False)
    write_parquet(samples[["study_id", *CONDITIONS]], outputs.LABELS)
    write_parquet(rest[["study_id", *CONDITIONS]], outputs.REFERENCES)


def by_coding() -> pd.Series:
    """By study: whether people's codes of its draft and of its reference have the same findings."""
    drafts = read_parquet(outputs.FEATURES, ["study_id", "draft"])
    sources = read_parquet(outputs.TRAINING).drop_duplicates("report").set_index("report")
    written = sources.loc[drafts["draft"], list(CONDITIONS)].to_numpy(np.int8)
    own = outputs.by_study(outputs.REST, drafts["study_id"], "report", *CONDITIONS)
    true = Texts.of(own["report"], own[list(CONDITIONS)].to_numpy(np.int8))
    return pd.Series(
        Findings().aligned(Texts.of(drafts["draft"], written), true), drafts["study_id"]
    )


def review(params: Params, truth: pd.Series) -> None:
    drafts = read_parquet(outputs.FEATURES, ["study_id", "draft"]).set_index("study_id")["draft"]
    studies = split_studies(params).query("study_id in @drafts.index")
    sample = calibration.draw(studies, 300, params.seed, [], verdicts.read(LEDGER))
    calibration.add(LEDGER, sample)
    ids = sample.study_ids
    rows = {
        "id": ids,
        "study_id": ids,
        "draft": drafts[ids].map(verdicts.digest).tolist(),
        "verdict": np.where(truth[ids], verdicts.ALIGNED, verdicts.MISALIGNED),
        "at": pd.Timestamp.now("UTC").isoformat(timespec="seconds"),
    }
    same = {"job": CALIBRATION, "release": "", "correction": "", "reader": "simulated"}
    verdicts.add(LEDGER, pd.DataFrame(rows).assign(**same))


def show(truth: pd.Series) -> None:
    for stage in ("judge", "fit"):
        print(json.loads(Path(f"data/metrics/{stage}.json").read_bytes()))
    scores = read_parquet(outputs.DATA / "fit/scores.parquet")
    known, test = (scores[scores["split"] == name] for name in ("calibration", "test"))
    delta = 0.1 * read_json(outputs.SAMPLE)["share_of_delta"]
    for alpha in (0.15, 0.2, 0.25, 0.3):
        selector = Selector(alpha, delta).fit(known["score"], known["aligned"])
        passed = test[test["score"] >= selector.thresholds_[None]]
        print(
            f"alpha {alpha}: threshold {selector.thresholds_[None]:.3f} passes {len(passed)} of "
            f"{len(test)}; misaligned by the coding {(~truth[passed['study_id']]).sum()}, by the "
            f"labeler {(~passed['aligned']).sum()}"
        )
    print(f"If all passed: {1 - truth[test['study_id']].mean():.3f} by the coding")


if __name__ == "__main__":
    params = change_params(SETTINGS)
    if not outputs.REST.exists():
        run(params, "ingest", "holdout")
    codes = pd.read_csv(sys.argv[1], index_col="uid")[list(CONDITIONS)].fillna(9)
    chexpert = codes.map({9: 0, 1: 1, 0: 2, -1: 3}.get).astype(np.int8)
    retrieve(params, *(with_labels(path, chexpert) for path in (outputs.TRAINING, outputs.REST)))
    run(params, "generate", "embed", "features")
    review(params, truth := by_coding())
    run(params, "judge", "split", "fit", "select")
    show(truth)
