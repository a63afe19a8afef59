"""FDR and power over repeated splits, in two finished workspaces of the same cohort.

    python benchmarks/precision.py FLOAT32_WORKSPACE BFLOAT16_WORKSPACE

Both get the same splits and the first one's settings. The standard error is over splits: it leaves
out the luck of the samples, which differ wherever rounding tips a draw.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd

from calibrant.alignment.splits import Shares
from calibrant.alignment.study import Design, Recipe, run_study
from calibrant.criteria.findings import Criterion
from calibrant.io.artifacts import read_parquet
from calibrant.tasks.outputs import read_labelled, taught_image_score
from calibrant.tasks.settings.file import load_params


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspaces", type=Path, nargs=2)
    parser.add_argument("--labelled", type=int, default=500)
    parser.add_argument("--splits", type=int, default=200)
    args = parser.parse_args()
    folders = [workspace / "data" for workspace in args.workspaces]
    first, second = (
        read_parquet(data / "features/features.parquet", ["study_id", "draft"]) for data in folders
    )
    if not first["study_id"].equals(second["study_id"]):
        parser.error("the workspaces hold different studies")

    params = load_params(args.workspaces[0] / "params.yaml")
    criterion = Criterion(**params.criterion.model_dump())
    recipe = Recipe(params.fit.features, params.fit.predictor, Shares(**params.split.model_dump()))
    design = Design([args.labelled], 500, args.splits, [0.1, 0.2, 0.3], compare=False)
    studies = [read_labelled(data, criterion) for data in folders]
    print(f"Equal drafts: {(first['draft'] == second['draft']).mean():.1%} of {len(first)}")
    print(f"Aligned: {studies[0].aligned.mean():.1%} and {studies[1].aligned.mean():.1%}")

    records = (
        run_study(each, replace(recipe, taught=taught_image_score(data, 0)), design, params.seed)
        for each, data in zip(studies, folders, strict=True)
    )
    a, b = (
        each[each["method"] == recipe.predictor].set_index("alpha")[["fdr", "power"]]
        for each in records
    )
    columns = {
        "first": a.groupby("alpha").mean(),
        "second": b.groupby("alpha").mean(),
        "difference": (b - a).groupby("alpha").mean(),
        "standard error": (b - a).groupby("alpha").sem(),
    }
    print(pd.concat(columns, axis=1).stack().round(3).to_string())


if __name__ == "__main__":
    main()
