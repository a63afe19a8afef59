"""Test one run's sets on its other rows, and repeat the ConfTS paper's experiments."""

from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.classification.npz import LOGITS, SHIFTED, read_sample
from calibrant.classification.summary import as_curves, as_metrics
from calibrant.conformal.sets import experiments, multilabel_study
from calibrant.conformal.sets.estimator import PredictionSets
from calibrant.conformal.sets.experiments import limited_sets
from calibrant.conformal.sets.metrics import measure, measure_findings
from calibrant.io.artifacts import read_json, write_json, write_metrics, write_parquet
from calibrant.progress import progress
from calibrant.tasks.settings import Params

_PLOTS = {"sweep": ["temperature", "aps_exact_size"], "difficulty": ["lowest_rank", "chosen_size"]}


def run(params: Params, name: str) -> None:
    source, out = Path("data/logits", name), Path("data/evaluate", name)
    sample = read_sample(source / LOGITS)
    shifted = read_sample(source / SHIFTED) if (source / SHIFTED).exists() else None
    sets, share = PredictionSets.load(f"data/calibrate/{name}.json"), params.sets.calibration_share

    _, test = sample.split(share, params.seed)
    if sample.multilabel:
        measures = measure_findings(limited_sets(sets, test), test.labels)
    else:
        measures = measure(limited_sets(sets, test), test.labels, sets.alpha)
        measures["accuracy"] = (test.logits.argmax(axis=1) == test.labels).mean()
    tested: dict[str, Any] = {
        **measures,
        "score": sets.score_,
        "temperature": sets.temperature_,
        "classes": sets.n_features_in_,
        "rare_classes": len(sets.rare_classes_),
        "tuning_rows": sets.n_tuning_,
        "calibration_rows": sets.n_calibration_,
        "test_rows": len(test),
    }
    run_trial = multilabel_study.run_trial if sample.multilabel else experiments.run_trial
    numbers = progress(range(params.sets.trials), "trials", params.sets.trials)
    trials = pd.DataFrame(
        [record for number in numbers for record in run_trial(sample, shifted, sets, share, number)]
    )

    later = 0 if test.groups is None else int(sets.over_limit(test.groups).sum())
    context: dict[str, Any] = {"settings": sets.get_params(), "grouped": sample.groups is not None}
    context |= {"most_studies": sets.most_studies_, "over_limit": later, "reason": sets.reason_}
    context |= {"multilabel": sample.multilabel, "rare": sets.rare_classes_.astype(str).tolist()}
    write_json(tested | context | read_json(source / "images.json"), out / "tested.json")
    write_parquet(trials, out / "trials.parquet")
    write_metrics(tested | as_metrics(trials), Path(f"data/metrics/evaluate_{name}.json"))
    Path("data/plots").mkdir(parents=True, exist_ok=True)
    for experiment, axes in _PLOTS.items():
        # DVC expects both files of every run, but these curves need one label a row.
        curves = pd.DataFrame(columns=axes) if sample.multilabel else as_curves(trials, experiment)
        curves.to_csv(f"data/plots/sets_{experiment}_{name}.csv", index=False, lineterminator="\n")
