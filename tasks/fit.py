"""Score every draft: by a predictor fitted on the training patients, or by agreement alone."""

from threadpoolctl import threadpool_limits

from calibrant.alignment.image_score import Sight
from calibrant.alignment.predictors import auc
from calibrant.alignment.scorer import Inputs, Scorer, fewest_to_learn, importance, unlearned_score
from calibrant.alignment.splits import SPLITS, roles, roles_beside_sample
from calibrant.io.artifacts import read_parquet, write_json, write_metrics, write_parquet
from calibrant.tasks import outputs
from calibrant.tasks.outputs import DATA, by_study
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    drafting = outputs.read_drafting()
    studies = outputs.read_labelled(drafting.annotator)
    table = read_parquet(outputs.VERDICTS, ["study_id", "judged_by"])
    table = table.join(
        by_study(DATA / "split/splits.parquet", table["study_id"], "patient_id", "split")
    )
    taught = outputs.read_image_score(drafting.annotator)
    fewest = fewest_to_learn(params.fit.learn_from, params.fit.features, studies.evidence, taught)
    splits, judged = table["split"].to_numpy(), (table["judged_by"] != "").to_numpy()
    by_verdict = (table["judged_by"] == outputs.BY_VERDICT).to_numpy()
    table["split"] = (
        roles_beside_sample(splits, studies.patients, by_verdict, judged, fewest)
        if outputs.read_sample()
        else roles(splits, fewest)
    )
    rows = {name: (table["split"] == name).to_numpy() for name in SPLITS}

    tuning, training = (studies.take(rows[name]).unbarred() for name in ("tuning", "training"))
    with threadpool_limits(1):  # rounding would otherwise depend on the number of threads
        sight = Sight.of(training, taught, params.seed)
        if rows["training"].any():
            inputs, features = Inputs.fit(params.fit.features, tuning, training, sight)
            predictor = inputs.fit_predictor(params.fit.predictor, features, training, params.seed)
        else:
            inputs, predictor = unlearned_score(params.fit.features, sight)
        scorer = Scorer(drafting, inputs, predictor)
        normal = table.assign(
            aligned=studies.normal_aligned, score=sight.normality(studies.evidence)
        )
        scores = scorer.score(studies.evidence)
        tested = rows["test"] & judged
        falls = importance(scorer, studies.take(tested), params.seed)

    scorer.save(DATA / "fit/scorer.json")
    write_json({"importance": falls}, DATA / "fit/importance.json")
    write_parquet(table.assign(aligned=studies.aligned, score=scores), DATA / "fit/scores.parquet")
    write_parquet(normal, DATA / "fit/normal_draft.parquet")
    metrics = {
        "predictor": scorer.predictor.name,
        "judged_by": "verdicts" if by_verdict.any() else "criterion",
        "has_images": studies.evidence.embeddings.size > 0,
        "studies": {name: rows[name].sum() for name in SPLITS},
        "aligned": studies.aligned[judged].mean(),
        "barred": studies.evidence.barred.mean(),
        "test_auc": auc(scores[tested], studies.aligned[tested]) if tested.any() else None,
    }
    write_metrics(metrics, DATA / "metrics/fit.json")
