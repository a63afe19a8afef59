"""FDR and power over repeated splits, in two finished workspaces of the same cohort.

    python benchmarks/precision.py FLOAT32_WORKSPACE BFLOAT16_WORKSPACE

Both get the same splits and the first one's settings, but each its own criterion.
The standard error is over splits: it leaves out the luck of the samples, which differ
wherever rounding tips a draw.
"""

import argparse
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pandas as pd

from calibrant.alignment.splits import Shares
from calibrant.alignment.study import Design, Method, run_study
from calibrant.annotators import CHEST
from calibrant.io.artifacts import read_parquet
from calibrant.tasks.outputs import read_image_score, read_labelled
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
    recipe = Method(params.fit.features, params.fit.predictor, Shares(**params.split.model_dump()))
    design = Design([args.labelled], 500, args.splits, [0.1, 0.2, 0.3], compare=False)
    studies, recipes = [], []
    for workspace in args.workspaces:
        with chdir(workspace):
            studies.append(read_labelled(CHEST))
            recipes.append(replace(recipe, taught=read_image_score(CHEST)))
    print(f"Equal drafts: {(first['draft'] == second['draft']).mean():.1%} of {len(first)}")
    print(f"Aligned: {studies[0].aligned.mean():.1%} and {studies[1].aligned.mean():.1%}")

    records = (
        run_study(each, own, design, params.seed)
        for each, own in zip(studies, recipes, strict=True)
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
