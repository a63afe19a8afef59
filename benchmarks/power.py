"""What passes on a finished workspace, beside the paper's recipe and other baselines.

    python benchmarks/power.py WORKSPACE --labelled 1000

All rows share the samples, the criterion and the test patients of each split. For the paper's 12
features, run the workspace with `uncertainty` among `fit.features` first.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from calibrant.alignment.predictors import PREDICTORS
from calibrant.alignment.splits import Shares
from calibrant.alignment.study import NORMAL_DRAFT, THRESHOLD, Design, Recipe, run_study, summarise
from calibrant.criteria.findings import Criterion, abnormal
from calibrant.tasks import outputs as stored
from calibrant.tasks.settings.file import load_params

NEEDS_NLI = "entailment|contradiction|NumSet|Semantic entropy"


def described(data, params, criterion):
    """Each study's draft and features, in several versions."""
    tables = {}
    for choice in ("first", "consensus"):
        drafting = stored.drafting_of(
            data, criterion, **params.features.model_dump() | {"draft": choice}
        )
        tables[choice] = pd.concat(stored.described_batches(data, drafting), ignore_index=True)
    own = tables["consensus"]
    tables["consensus"] = own.drop(columns=own.filter(regex=NEEDS_NLI).columns)
    if tables["consensus"].shape != own.shape:
        tables["with NLI"] = own
    return tables


def with_shuffled_images(table, data, criterion):
    """Samples and embedding depend on the pixels alone, so they move with the image."""
    order = np.random.default_rng(0).permutation(len(table))
    moved = table.iloc[order].assign(study_id=table["study_id"].to_numpy())
    evidence = stored.label_drafts(table, data, criterion).evidence.take(order)
    return replace(stored.label_drafts(moved, data, criterion), evidence=evidence)


def quality(studies):
    ill, called = abnormal(studies.references), abnormal(studies.evidence.labels)
    return {
        "aligned": studies.aligned.mean(),
        "aligned, abnormal references": studies.aligned[ill].mean(),
        "abnormal, abnormal references": called[ill].mean(),
        "abnormal, normal references": called[~ill].mean(),
        "barred": studies.evidence.barred.mean(),
    }


def recipes(own):
    """Each row's name, version of the studies, and recipe."""
    yield "calibrant", "consensus", own
    with_the_papers = replace(own, families={*own.families, "uncertainty"})
    yield "  with the paper's features", "with NLI", with_the_papers
    yield "  with the four of them that need no NLI", "consensus", with_the_papers
    yield "  with shuffled images", "consensus, shuffled images", own
    yield "  with the first sample", "first", own
    yield "  without the training patients' labels", "consensus", replace(own, taught=None)
    for family in own.families:
        families = [other for other in own.families if other != family]
        yield f"  without {family}", "consensus", replace(own, families=families)
    for predictor in PREDICTORS:
        paper = Recipe(["uncertainty"], predictor, Shares(0.2, 0.5, 0))
        yield f"the paper's, {predictor}", "first", paper


def cells(curve):
    return {
        f"alpha {row.alpha}": f"{row.aligned_passed_per_100:.1f} ± "
        f"{row.aligned_passed_per_100_se:.1f}, {row.passed_per_100:.1f}, "
        f"{row.abnormal_per_100:.2f}, {row.fdr:.3f}"
        for row in curve.itertuples()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--labelled", type=int, default=500)
    parser.add_argument("--splits", type=int, default=200)
    args = parser.parse_args()
    params, data = load_params(args.workspace / "params.yaml"), args.workspace / "data"
    criterion = Criterion(**params.criterion.model_dump())
    tables = described(data, params, criterion)
    studies = {name: stored.label_drafts(table, data, criterion) for name, table in tables.items()}
    for name in ("first", "consensus"):
        studies[f"{name}, shuffled images"] = with_shuffled_images(tables[name], data, criterion)
    print(f"Shares of {len(tables['first']):,} held-out studies' drafts:")
    print(pd.DataFrame(map(quality, studies.values()), list(studies)).round(3).to_string())

    own = Recipe(
        [family for family in params.fit.features if family != "uncertainty"],
        params.fit.predictor,
        Shares(**params.split.model_dump()),
        delta=params.select.delta,
        taught=stored.taught_image_score(data, params.seed),
    )
    design = Design([args.labelled], 500, args.splits, [0.1, 0.2], compare=False)
    rows = {}
    for name, version, recipe in recipes(own):
        if version in studies:
            curves = summarise(run_study(studies[version], recipe, design, params.seed))
            methods = dict(iter(curves.groupby("method")))
            rows[name] = cells(methods[recipe.predictor])
            if name == "calibrant":
                rows |= {other: cells(methods[other]) for other in (THRESHOLD, NORMAL_DRAFT)}
    print(
        "\nPer 100 studies: aligned drafts passed, all passed, abnormal ones passed; and the FDR:"
    )
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
