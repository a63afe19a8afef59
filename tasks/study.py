"""FDR and power against alpha, over repeated patient-level splits."""

from threadpoolctl import threadpool_limits

from calibrant.alignment.splits import Shares
from calibrant.alignment.study import Design, Method, run_study, summarise
from calibrant.io.artifacts import write_parquet
from calibrant.tasks.outputs import DATA, read_drafting, read_image_score, read_judged_alike
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    annotator = read_drafting().annotator
    method = Method(
        params.fit.features,
        params.fit.predictor,
        Shares(**params.split.model_dump()),
        by_finding=params.select.strata == "finding",
        delta=params.select.delta,
        break_ties=params.select.break_ties,
        taught=read_image_score(annotator),
        learn_from=params.fit.learn_from,
    )
    design = Design(**params.study.model_dump())
    with threadpool_limits(1):  # rounding would otherwise depend on the number of threads
        records = run_study(read_judged_alike(annotator), method, design, params.seed)
    curves = summarise(records)
    write_parquet(curves, DATA / "study/curves.parquet")

    largest = curves["labelled"] == curves["labelled"].max()
    own = curves[largest & (curves["method"] == params.fit.predictor)]
    (DATA / "plots").mkdir(exist_ok=True)
    for measure in ("fdr", "power"):
        own[["alpha", measure]].to_csv(DATA / f"plots/{measure}.csv", index=False)
