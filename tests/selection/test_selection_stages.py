import json
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from calibrant import select
from calibrant.alignment.image_score import ImageScore
from calibrant.alignment.scorer import Scorer
from calibrant.alignment.splits import Shares
from calibrant.alignment.study import (
    Design,
    Method,
    draw_split,
    run_study,
    summarise,
)
from calibrant.annotators import CHEST
from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import read_json, read_parquet, write_json, write_parquet
from calibrant.tasks import embed
from calibrant.tasks import outputs as stored

PAPER = {
    "criterion": {"miss_no_pathology": False, "invent_no_pathology": False, "min_agreement": 12},
    "features": {"draft": "first"},
    "split": {"tuning": 0.2, "training": 0.5},
    "fit": {"features": ["uncertainty"]},
}


def table(folder, name):
    return read_parquet(folder / f"data/{name}.parquet")


def labelled(folder):
    with chdir(folder):
        return stored.read_labelled(CHEST)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def spoil_references(folder, studies):
    references = table(folder, "label/references")
    references.loc[studies, list(CONDITIONS)] = 1
    write_parquet(references, folder / "data/label/references.parquet")


def test_a_second_run_gives_the_same_bytes(finished, workspace, run):
    run(workspace)
    assert contents(workspace) == contents(finished)


def test_features_do_not_depend_on_references_or_on_batches(finished, workspace, run, monkeypatch):
    (workspace / "data/label/references.parquet").unlink()
    (workspace / "data/holdout/rest.parquet").unlink()
    monkeypatch.setattr(stored, "BATCH_PAIRS", 25 * 77)
    run(workspace, ["features"])
    assert table(workspace, "features/features").equals(table(finished, "features/features"))


def test_embeddings_are_joined_by_study(finished, workspace, run, monkeypatch):
    reversed_ = table(workspace, "generate/embeddings")[::-1]
    write_parquet(reversed_, workspace / "data/generate/embeddings.parquet")
    monkeypatch.setattr(stored, "BATCH_EMBEDDINGS", 77)
    run(workspace, ["fit"])
    assert table(workspace, "fit/scores").equals(table(finished, "fit/scores"))


@pytest.mark.parametrize("changes", [{"fit": {"predictor": "auto"}}, PAPER], ids=["auto", "paper"])
def test_no_score_depends_on_calibration_or_test_labels(workspace, run, changes):
    run(workspace, ["features", "judge", "split", "fit"], **changes)
    before = table(workspace, "fit/scores")
    assert before.groupby("patient_id")["split"].nunique().max() == 1
    spoil_references(workspace, before["split"].isin(["calibration", "test"]))
    run(workspace, ["judge", "fit"], **changes)
    after = table(workspace, "fit/scores")
    assert after["score"].equals(before["score"]) and not after["aligned"].equals(before["aligned"])


def test_no_decision_depends_on_test_labels(finished, workspace, run):
    spoil_references(workspace, table(workspace, "fit/scores")["split"] == "test")
    run(workspace, ["judge", "fit", "select"])
    before, after = (table(folder, "select/decisions") for folder in (finished, workspace))
    assert before.drop(columns="aligned").equals(after.drop(columns="aligned"))
    assert before["selected"].any() and before["certified"].any()


@pytest.mark.parametrize("predictor", ["logistic", "forest", "xgboost"])
def test_the_stored_scorer_gives_new_studies_the_same_scores(workspace, run, predictor):
    run(workspace, ["fit"], fit={"predictor": predictor})
    scored = table(workspace, "fit/scores")
    with chdir(workspace):
        samples = stored.read_samples(scored["study_id"], CHEST)
    again = Scorer.load(workspace / "data/fit/scorer.json").score_samples(samples)
    assert again["score"].equals(scored["score"])
    test = scored[scored["split"] == "test"]
    auc = json.loads((workspace / "data/metrics/fit.json").read_text())["test_auc"]
    assert 0.75 < auc == pytest.approx(roc_auc_score(test["aligned"], test["score"].clip(-1)))


def test_a_scorer_of_format_1_keeps_its_words_even_when_saved_again(finished, tmp_path):
    path = tmp_path / "scorer.json"
    content = json.loads((finished / "data/fit/scorer.json").read_text())
    assert content["drafting"].pop("a_to_z") is False
    path.write_text(json.dumps(content | {"format": 1}))
    Scorer.load(path).save(path)
    with chdir(finished):
        ((_, samples),) = stored.sample_batches(CHEST)
    greek = replace(samples, texts=[["καρδιά"] * len(texts) for texts in samples.texts])
    old, new = (Scorer.load(file).drafting for file in (path, finished / "data/fit/scorer.json"))
    assert (new.describe(greek)["Deg Jaccard"] == 0).all()
    assert (old.describe(greek)["Deg Jaccard"] > 0).all()


def test_barred_drafts_never_pass_even_if_all_are_aligned(workspace, run):
    run(workspace, features={"draft": "first"}, criterion=PAPER["criterion"] | {"min_agreement": 0})
    decisions = table(workspace, "select/decisions")
    free = decisions["gate"] == ""
    assert not free.all()
    assert decisions["selected"].equals(free) and decisions["certified"].equals(free)
    assert "learned nothing" in (workspace / "data/report/reports.txt").read_text()


def test_a_criterion_of_verdicts_needs_some(workspace, run):
    with pytest.raises(ValueError, match=r"give generate\.samples a column `aligned`"):
        run(workspace, ["features", "judge"], criterion={"rule": {"kind": "verdicts"}})


@pytest.mark.parametrize("rule", [None, {"kind": "verdicts"}])
def test_own_verdicts_judge_the_first_sample_without_images_or_likelihoods(workspace, run, rule):
    samples = table(workspace, "generate/samples").assign(log_likelihood=np.nan)
    first = samples[samples["sample"] == 0]
    verdicts = first[["study_id"]].assign(aligned=first["text"].str.contains("clear"))
    write_parquet(samples, workspace / "data/generate/samples.parquet")
    write_parquet(verdicts, workspace / "data/generate/verdicts.parquet")
    (workspace / "data/generate/embeddings.parquet").unlink()
    run(workspace, criterion={"rule": rule})
    decisions = table(workspace, "select/decisions")
    assert decisions["aligned"].equals(decisions["draft"].str.contains("clear"))
    assert decisions["selected"].any()
    assert Scorer.load(workspace / "data/fit/scorer.json").drafting.choice == "first"
    assert "would pass is not measured" in (workspace / "data/report/reports.txt").read_text()


def test_normal_and_abnormal_drafts_can_be_controlled_apart(finished, workspace, run):
    run(workspace, ["select", "study", "report"], select={"strata": "finding", "break_ties": True})
    thresholds = read_json(workspace / "data/select/certificate.json")["thresholds"]
    assert set(thresholds) == {"normal", "abnormal"}
    assert "% over all strata" in (workspace / "data/report/reports.txt").read_text()
    for name in ("select/decisions", "study/curves"):
        assert not table(workspace, name).equals(table(finished, name))


@pytest.mark.parametrize(("studies", "samples"), [(1, 2), (5, 1), (30, 3)])
def test_a_tiny_cohort_passes_nothing_and_says_why(tmp_path, upstream, run, studies, samples):
    upstream(tmp_path / "data", studies, samples)
    run(tmp_path, select={"alpha": 0.05})
    said = (tmp_path / "data/report/reports.txt").read_text()
    assert said.startswith("0 of ") and "Nothing passed: " in said


def test_the_studys_splits_keep_patients_whole(finished):
    studies = labelled(finished)
    parts = draw_split(studies, 500, 300, Shares(0.2, 0.5, 0), np.random.default_rng(0))
    assert [len(part) for part in parts] == pytest.approx([100, 250, 150, 300], rel=0.2)
    assert pd.Index(np.concatenate([np.unique(part.patients) for part in parts])).is_unique


def test_the_study_breaks_ties_if_selection_does(workspace, run):
    """NumSet takes a few values, so unbroken ties cost it power."""
    power = []
    for break_ties in (False, True):
        run(workspace, ["study"], select={"break_ties": break_ties})
        power.append(table(workspace, "study/curves").query("method == 'NumSet'")["power"].sum())
    assert power[0] < power[1]


def test_the_study_covers_every_method(finished):
    methods = set(table(finished, "study/curves")["method"])
    assert {"logistic", "forest", "xgboost", "NumSet", "likelihood threshold"} < methods
    assert {"fixed normal draft", "certified threshold", "the paper's recipe"} < methods
    assert len(methods) == 3 + 12 + 5


def test_the_default_recipe_holds_the_fdr_and_passes_more_than_the_papers(finished):
    studies = labelled(finished)
    design = Design([500], 400, 60, [0.1, 0.2], compare=False)
    families = ["uncertainty", "likelihood", "labels", "conditions", "image"]
    ours, papers = (
        summarise(run_study(studies, Method(features, "logistic", shares), design, 0))
        for features, shares in [(families, Shares(0, 0.4, 0)), (families[:1], Shares(0.2, 0.5, 0))]
    )
    assert (ours["fdr"] <= ours["alpha"] + 2 * ours["fdr_se"]).all()
    own = ours["method"] == "logistic"
    assert (ours["power"] > 1.2 * papers["power"])[own].all() and own.sum() == 2


def test_without_nli_the_other_features_still_score(workspace, run):
    (workspace / "data/nli/logits.parquet").unlink()
    run(workspace)
    names = Scorer.load(workspace / "data/fit/scorer.json").inputs.names
    assert "Deg Jaccard" in names and "NumSet" not in names
    assert table(workspace, "select/decisions")["selected"].any()


def test_the_training_patients_labels_teach_the_image_score(workspace, run, monkeypatch):
    """Their images here show the reverse of their labels, so the score must turn round."""
    run(workspace, ["fit"])
    before = table(workspace, "fit/normal_draft")
    training = table(workspace, "label/references").join(
        table(workspace, "holdout/rest").drop(columns="study_id")
    )
    seen = table(workspace, "generate/embeddings").set_index("study_id")["embedding"]
    draws = {study: {"embedding": -vector} for study, vector in seen.items()}
    monkeypatch.setattr(embed, "_embed", lambda params, study_ids: draws)
    monkeypatch.setattr(embed, "has_images", lambda folder: True)
    write_parquet(
        training.assign(labelled=True), workspace / "data/holdout/training/studies.parquet"
    )
    run(workspace, ["embed", "fit"])
    after = table(workspace, "fit/normal_draft")
    assert roc_auc_score(before["aligned"], before["score"]) > 0.8
    assert roc_auc_score(after["aligned"], after["score"]) < 0.2


@pytest.mark.parametrize("claim", ["Pneumothorax", "every pathology, hedged"])
def test_drafts_that_all_claim_a_finding_pass_nothing(workspace, run, claim):
    labels = table(workspace, "label/samples")
    labels[list(CONDITIONS)] = [3 * (claim not in CONDITIONS) or c == claim for c in CONDITIONS]
    write_parquet(
        labels.astype(dict.fromkeys(CONDITIONS, "i1")), workspace / "data/label/samples.parquet"
    )
    run(workspace)
    assert not table(workspace, "select/decisions")[["selected", "certified"]].any(axis=None)


def test_the_summary_sets_the_result_beside_its_baselines(finished):
    decisions, normal = table(finished, "select/decisions"), table(finished, "fit/normal_draft")
    references = table(finished, "label/references")[list(CONDITIONS[:12])]
    assert normal["aligned"].equals(~references.any(axis=1))
    known, new = (normal[normal["split"] == name] for name in ("calibration", "test"))
    fixed = select(
        known["score"],
        known["aligned"],
        new["score"],
        0.2,
        known["patient_id"],
        candidate_groups=new["patient_id"],
    )
    said = (finished / "data/report/reports.txt").read_text()
    assert fixed.selected.any() and f"would pass {fixed.selected.sum()}, of which" in said
    assert f"If every draft passed, {1 - decisions['aligned'].mean():.0%} would be" in said
    assert f"release decides, passes {decisions['certified'].sum()}, of which" in said
    assert "Invented in passed drafts: " in said and "not measured: Fracture" in said


def test_a_frequent_patients_later_drafts_are_not_passed(workspace, run):
    scores = table(workspace, "fit/scores")
    frequent = scores.index[scores["split"] == "test"][:40]
    scores.loc[frequent, ["patient_id", "score"]] = "frequent", 1.0
    write_parquet(scores, workspace / "data/fit/scores.parquet")
    run(workspace, ["select", "report"])
    limit = read_json(workspace / "data/select/certificate.json")["most_studies"]
    own = table(workspace, "select/decisions").query("patient_id == 'frequent'")
    assert 1 < limit < 10
    assert own["selected"].tolist() == own["certified"].tolist() == [n < limit for n in range(40)]
    assert f"first {limit} studies can pass" in (workspace / "data/report/reports.txt").read_text()


FEW = {"learn_from": 800}


@pytest.fixture(scope="module")
def taught(tmp_path_factory, upstream, run):
    """An image score from other patients."""
    folder = tmp_path_factory.mktemp("others")
    upstream(folder / "data", 400, 2, seed=1)
    run(folder, ["features", "judge"])
    others = labelled(folder)
    wanted = CHEST.targets(others.references)
    return ImageScore.fit(others.evidence.embeddings, wanted, others.patients, 0)[0]


def test_with_few_labels_all_calibrate_a_score_that_reads_none(finished, workspace, run, taught):
    write_json(taught.to_json(), workspace / "data/embed/image_score.json")
    run(workspace, ["split", "fit", "select", "study", "report"], fit=FEW)
    before, assigned = table(workspace, "fit/scores"), table(workspace, "split/splits")
    assert assigned.equals(table(finished, "split/splits"))
    assert before["split"].eq("calibration").equals(assigned["split"] != "test")
    assert table(workspace, "select/decisions")["selected"].any()
    curves = table(workspace, "study/curves").set_index("method")["score"]
    assert set(curves["logistic"]) == {"agreement"} and set(curves["forest"]) == {"forest"}
    with chdir(workspace):
        samples = stored.read_samples(before["study_id"], CHEST)
    again = Scorer.load(workspace / "data/fit/scorer.json").score_samples(samples)
    assert again["score"].equals(before["score"])

    spoil_references(workspace, slice(None))
    run(workspace, ["judge", "fit"], fit=FEW)
    after = table(workspace, "fit/scores")
    assert after["score"].equals(before["score"]) and not after["aligned"].equals(before["aligned"])


def test_images_that_nobody_else_can_teach_are_learned_sooner(finished, workspace, run):
    run(workspace, ["fit"], fit=FEW)
    assert table(workspace, "fit/scores").equals(table(finished, "fit/scores"))
    (workspace / "data/generate/embeddings.parquet").unlink()
    run(workspace, ["fit"], fit=FEW)
    assert set(table(workspace, "fit/scores")["split"]) == {"calibration", "test"}


def test_on_few_labels_the_unlearned_score_holds_the_fdr_and_beats_learning(finished, taught):
    studies, design = labelled(finished), Design([60], 400, 30, [0.2, 0.3], compare=False)
    method = Method(["labels", "image"], "logistic", Shares(0, 0.4, 0), taught=taught)
    fixed, learned = (
        summarise(run_study(studies, replace(method, learn_from=least), design, 0))
        for least in (800, 0)
    )
    assert (fixed["fdr"] <= fixed["alpha"] + 2 * fixed["fdr_se"]).all()
    assert (fixed["power"] > learned["power"])[fixed["method"] == "logistic"].all()
