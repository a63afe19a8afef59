"""What passes on a finished workspace, beside the paper's recipe and other baselines.

    python benchmarks/power.py WORKSPACE --labelled 1000

All rows share the samples, the criterion and the test patients of each split. For the paper's 12
features, run the workspace with `uncertainty` among `fit.features` first.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from calibrant.alignment.evidence import Evidence
from calibrant.alignment.predictors import PREDICTORS
from calibrant.alignment.splits import Shares
from calibrant.alignment.study import NORMAL_DRAFT, THRESHOLD, Design, Method, run_study, summarise
from calibrant.annotators import CHEST
from calibrant.criteria import Texts
from calibrant.criteria.verdicts import Verdicts
from calibrant.tasks import outputs
from calibrant.tasks.settings.file import load_params

NEEDS_NLI = "entailment|contradiction|NumSet|Semantic entropy"


def versions():
    """The held-out studies, with drafts and features in several versions."""
    own, stored = outputs.read_drafting(), outputs.read_labelled(CHEST)
    references = outputs.read_references(outputs.read_drafts(CHEST)[0], CHEST)
    criterion = own.criterion if references.verdicts is None else Verdicts()
    rows = np.arange(len(stored))

    def judged(table, order=rows):
        """Samples and embedding depend on the pixels alone, so they move with the image."""
        evidence = Evidence.of(table, CHEST, stored.evidence.embeddings).take(order)
        drafts = Texts.of(table["draft"].iloc[order], evidence.labels)
        return replace(stored, evidence=evidence, aligned=criterion.aligned(drafts, references))

    for choice in ("first", "consensus"):
        drafting = replace(own, choice=choice) if references.verdicts is None else own
        table = pd.concat(drafting.describe(some) for _, some in outputs.sample_batches(CHEST))
        if choice == "consensus" and len(of_nli := table.filter(regex=NEEDS_NLI).columns):
            yield "with NLI", judged(table)
            table = table.drop(columns=of_nli)
        yield choice, judged(table)
        yield (
            f"{choice}, shuffled images",
            judged(table, np.random.default_rng(0).permutation(rows)),
        )


def quality(studies):
    ill, called = CHEST.abnormal(studies.references), studies.evidence.abnormal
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
        paper = Method(["uncertainty"], predictor, Shares(0.2, 0.5, 0))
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
    os.chdir(args.workspace)
    params, studies = load_params(), dict(versions())
    print(f"Shares of {len(studies['first']):,} held-out studies' drafts:")
    print(pd.DataFrame(map(quality, studies.values()), list(studies)).round(3).to_string())

    own = Method(
        [family for family in params.fit.features if family != "uncertainty"],
        params.fit.predictor,
        Shares(**params.split.model_dump()),
        delta=params.select.delta,
        taught=outputs.read_image_score(CHEST),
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
