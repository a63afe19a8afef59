"""FDR and power against alpha, over repeated patient-level splits."""

from pathlib import Path

from threadpoolctl import threadpool_limits

from calibrant.alignment.criterion import Criterion
from calibrant.alignment.splits import Shares
from calibrant.alignment.stored import read_labelled, taught_image_score
from calibrant.alignment.study import Design, Recipe, run_study, summarise
from calibrant.io.artifacts import write_parquet
from calibrant.tasks.settings import Params

DATA = Path("data")


def run(params: Params) -> None:
    studies = read_labelled(DATA, Criterion(**params.criterion.model_dump()))
    with threadpool_limits(1):  # rounding would otherwise depend on the number of threads
        recipe = Recipe(
            params.fit.features,
            params.fit.predictor,
            Shares(**params.split.model_dump()),
            by_finding=params.select.strata == "finding",
            delta=params.select.delta,
            taught=taught_image_score(DATA, params.seed),
        )
        records = run_study(studies, recipe, Design(**params.study.model_dump()), params.seed)
    curves = summarise(records)
    write_parquet(curves, DATA / "study/curves.parquet")

    largest = curves["labelled"] == curves["labelled"].max()
    own = curves[largest & (curves["method"] == recipe.predictor)]
    (DATA / "plots").mkdir(exist_ok=True)
    for measure in ("fdr", "power"):
        own[["alpha", measure]].to_csv(DATA / f"plots/{measure}.csv", index=False)
