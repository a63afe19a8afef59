import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from calibrant import Selector, certify_threshold, select_drafts
from calibrant.alignment.selector import Decision
from calibrant.cohorts.patients import patient_key, patient_keys
from calibrant.errors import InputError


def questions(count, seed, answers=1000, size=5):
    """Generated. The model knows most answers; where it doesn't, it may still be sure."""
    rng = np.random.default_rng(seed)
    sureness = rng.choice([0.3, 0.7, 1.0], count, p=[0.25, 0.25, 0.5])
    own, other = rng.integers(answers, size=(count, 1)), rng.integers(answers, size=(count, size))
    drawn = np.where(rng.random((count, size)) < sureness[:, None], own, other)
    drawn[:, :1] = own
    texts = [[f"SECRET{answer}" for answer in row] for row in drawn.tolist()]
    return texts, rng.random(count) < 0.95 * sureness


def features(count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 2)), columns=["margin", "noise"])
    return table, rng.random(count) < expit(1 + 3 * table["margin"].to_numpy())


def scores(count, seed):
    table, aligned = features(count, seed)
    return table["margin"].round(1).to_numpy(), aligned


TABLE, ALIGNED = features(600, 0)
TEXTS, RIGHT = questions(300, 0)
CASES = {
    "scores": (scores, {"break_ties": True}),
    "features": (features, {}),
    "trees": (features, {"predictor": "xgboost"}),
    "texts": (questions, {"break_ties": True}),
    "learned texts": (questions, {"predictor": "logistic"}),
    "forest on texts": (questions, {"predictor": "forest"}),
}


@pytest.mark.parametrize(("draw", "params"), CASES.values(), ids=CASES)
def test_a_row_decides_alike_alone_in_a_batch_in_threads_and_reloaded(draw, params, tmp_path):
    patients = [f"SECRET-{at // 2}" for at in range(600)]
    fitted = Selector(0.2, **params).fit(*draw(600, 0), patients)
    fitted.save(tmp_path / "selector.json")
    assert "secret" not in (tmp_path / "selector.json").read_text().lower()
    loaded, (new, _) = Selector.load(tmp_path / "selector.json"), draw(30, 1)
    batch = fitted.decide(new)
    with ThreadPoolExecutor(4) as pool:
        alone = pd.concat(pool.map(lambda at: loaded.decide(new[at : at + 1]), range(30)))
    assert alone.reset_index(drop=True).equals(batch) and 0 < batch["passed"].sum() < 30
    returning = [patient.lower() for patient in patients[:30]]
    assert loaded.decide(new, returning).equals(fitted.decide(new, patients[:30]))
    trained = loaded.decide(new, returning)["reason"] == Decision.TRAINED
    assert trained.any() == (fitted.predictor_ is not None)
    assert np.array_equal(loaded.select(new).p_values, fitted.select(new).p_values)
    assert loaded.get_params() == fitted.get_params()
    assert loaded.decide([]).empty and not len(loaded.select([]).selected)


def test_loading_and_deciding_import_no_torch(tmp_path):
    Selector(predictor="forest").fit(TEXTS, RIGHT).save(tmp_path / "selector.json")
    program = (
        "import sys, calibrant; selector = calibrant.Selector.load(sys.argv[1]);"
        "selector.decide([['a'] * 5]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "selector.json"], check=True)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table[["noise", "margin"]],
        lambda table: pa.Table.from_pandas(table[["noise", "margin"]]),
        lambda table: table.to_dict("records"),
        lambda table: table.to_dict("list"),
        lambda table: table.to_numpy(),
        lambda table: table.to_numpy().tolist(),
    ],
)
def test_any_table_of_features(convert):
    fitted = Selector().fit(TABLE, ALIGNED)
    assert fitted.decide(convert(TABLE)).equals(fitted.decide(TABLE))
    again = Selector().fit(convert(TABLE), ALIGNED.tolist())
    assert again.score_samples(TABLE) == pytest.approx(fitted.score_samples(TABLE))


@pytest.mark.parametrize("convert", [np.array, pd.Series, pa.array, iter])
def test_any_lists_of_texts(convert):
    expected = Selector().fit(TEXTS, RIGHT).decide(TEXTS)
    assert Selector().fit(convert(TEXTS), RIGHT).decide(convert(TEXTS)).equals(expected)


@pytest.mark.parametrize(
    ("known", "new", "message"),
    [
        (TABLE, TABLE[["margin"]], "lacks the feature 'noise'"),
        (TABLE, TABLE.assign(more=1), "not fitted on a feature 'more'"),
        (TABLE, [[1, 2, 3]], "2 features, but this evidence is rows of 3"),
        (TABLE, [1.0, 2.0], "this evidence is scores"),
        (TABLE, [[1, np.nan]], "missing, infinite or huge at index 0"),
        (TABLE, [[1, 2], [1]], "as many in every row"),
        (TABLE, TABLE.assign(noise="SECRET"), "must be numbers"),
        (TABLE["margin"], TABLE, "fitted on scores"),
        (TABLE["margin"], [np.nan], "NaN"),
        (TABLE["margin"], 0.5, "single input in a list"),
        (TEXTS, [["SECRET"] * 4], "5 texts, but this evidence is lists of 4"),
        (TEXTS, ["1912"] * 5, "single input in a list"),
        (TEXTS, [["SECRET", None, "", "", ""]], "item 0"),
        (TEXTS, [0.5], "this evidence is scores"),
    ],
)
def test_evidence_unlike_that_of_fit_is_refused(known, new, message):
    fitted = Selector().fit(known, ALIGNED[: len(known)])
    for method in (fitted.decide, fitted.select):
        with pytest.raises(InputError, match=message) as error:
            method(new)
        assert "SECRET" not in str(error.value)


def test_scikit_learns_conventions():
    selector = Selector(0.2, predictor="forest")
    assert repr(clone(selector)) == "Selector(alpha=0.2, predictor='forest')"
    with pytest.raises(NotFittedError):
        check_is_fitted(selector)
    with pytest.raises(InputError, match="not fitted"):
        selector.decide([1.0])
    check_is_fitted(selector.fit(TABLE, ALIGNED))
    assert list(selector.feature_names_in_) == ["margin", "noise"] and selector.n_features_in_ == 2
    before = clone(selector).fit(TABLE, ALIGNED).decide(TABLE)
    with pytest.raises(InputError, match="alpha"):
        selector.set_params(alpha=5).fit(*scores(100, 0))
    assert selector.decide(TABLE).equals(before)
    selector.set_params(alpha=0.1).fit(*scores(600, 0))
    assert selector.unlimited_thresholds_ == {None: certify_threshold(*scores(600, 0))}
    assert not hasattr(selector, "feature_names_in_")


def test_earlier_without_groups_uses_the_limited_threshold():
    """One frequent patient's wrong studies leave no threshold, unless they are limited."""
    known, patients = np.ones(400), np.minimum(np.arange(400), 300)
    fitted = Selector().fit(known, patients < 300, patients)
    assert not fitted.decide([1, 1])["passed"].any()
    assert fitted.decide([1, 1], earlier=[0, 1])["passed"].tolist() == [True, False]
    assert fitted.select([1, 1], earlier=[0, 1]).selected.tolist() == [True, False]
    with pytest.raises(InputError, match="not a count"):
        fitted.decide([1], earlier=[-1])


def test_strata_are_saved_and_then_required(tmp_path):
    known, aligned = scores(600, 0)
    site = np.arange(600) % 2
    Selector(0.2).fit(known, aligned & (site == 0), strata=site).save(tmp_path / "s.json")
    loaded = Selector.load(tmp_path / "s.json")
    assert loaded.decide([9] * 3, strata=[0, 1, 2])["passed"].tolist() == [True, False, False]
    with pytest.raises(InputError, match="strata"):
        loaded.decide([9])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"alpha": 0.1', '"alpha": 0.01'), "has changed"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "newer calibrant"),
        (lambda text: text[:200], "not a saved"),
        (lambda text: "[" * 100_000, "not a saved"),
        (lambda text: "[]", "not a saved"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, change, message):
    path = tmp_path / "selector.json"
    Selector().fit(TEXTS, RIGHT).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), "utf-8-sig")
    Selector.load(path)
    path.write_text(change(path.read_text("utf-8-sig")))
    with pytest.raises(InputError, match=message):
        Selector.load(path)


def test_one_patients_key_is_that_of_the_tables():
    ids = ["007", " P12 ", "7.0", 7, 7.0, "'0", "\uff21b", "p", "1.5"]
    assert list(map(patient_key, ids)) == patient_keys(pd.Series(ids, dtype=object)).tolist()


def test_the_audit():
    selector, rng = Selector().fit(*scores(100, 0)), np.random.default_rng(0)
    good, bad = (selector.audit(rng.random(400) > error) for error in (0.08, 0.25))
    assert not good.breach and good.interval[0] < 0.08 < good.interval[1]
    assert bad.breach and bad.error == pytest.approx(0.25, abs=0.05)
    assert selector.audit([0] * 9).breach and not selector.audit([0] * 9, ["one"] * 9).breach
    assert np.isnan(selector.audit([]).error)


def test_only_the_number_of_rows_says_whether_a_score_is_learned():
    few, many = (Selector().fit(*questions(count, 0, size=2)) for count in (799, 800))
    assert (few.n_calibration_, few.predictor_) == (799, None)
    assert (many.n_calibration_, many.predictor_.name) == (400, "logistic")


def test_a_lists_p_value_is_its_own_and_identical_lists_stay_tied():
    fitted, (new, _) = Selector().fit(TEXTS, RIGHT), questions(50, 1)
    batch = fitted.select(new + new).p_values
    assert batch.tolist() == [fitted.select([texts]).p_values[0] for texts in new] * 2
    assert len(set(batch[:50][[len(set(texts)) == 1 for texts in new]])) > 3


@pytest.mark.parametrize("answers", [2, 1000], ids=["yes or no", "open"])
def test_few_labels_hold_the_fdr_and_pass_more_than_learning(answers):
    texts, right = questions(3000, 0, answers, size=4)
    results = {None: [], "logistic": []}
    for seed in range(60):
        rows = np.random.default_rng(seed).permutation(3000)
        known, new = ([texts[at] for at in part] for part in (rows[:40], rows[40:100]))
        for predictor in results if answers > 2 and seed < 30 else [None]:
            passed = select_drafts(
                known, right[rows[:40]], new, lambda _, ok: ok, 0.2, predictor=predictor
            ).selected
            good = (passed & right[rows[40:100]]).sum()
            results[predictor].append([(passed.sum() - good) / max(passed.sum(), 1), good])
    ours = pd.DataFrame(results[None], columns=["fdr", "good"])
    assert ours["fdr"].mean() <= 0.2 + 2 * ours["fdr"].sem() and ours["good"].mean() > 15
    if answers > 2:
        assert ours["good"][:30].mean() > np.mean(results["logistic"], axis=0)[1]


def test_one_at_a_time_the_threshold_holds_alpha_and_bh_does_not():
    texts, right = questions(20_000, 0, size=4)
    stream = Selector().fit(texts[:10], right[:10]).score_samples(texts)
    errors = []
    for seed in range(100):
        rows = np.random.default_rng(seed).integers(20_000, size=300)
        fitted = Selector(0.15).fit([texts[at] for at in rows], right[rows])
        passed = stream >= fitted.unlimited_thresholds_[None]
        assert fitted.decide(texts[:1])["passed"][0] == passed[0]
        errors.append((passed & ~right).sum() / max(passed.sum(), 1))
    assert np.mean(np.array(errors) > 0.15) <= 0.1 and np.mean(np.array(errors) > 0) > 0.5
    alone = fitted.select(texts[:3000]).p_values <= 0.15  # BH on a batch of one
    assert (~right[:3000][alone]).mean() > 0.18


def test_nli_is_loaded_once_and_must_stay_the_same(tmp_path, monkeypatch):
    from calibrant.models.nli import NliModel

    class Model:
        def compare(self, texts):
            return 9.0 * np.equal.outer(texts, texts)[..., None] * [1, 0, -1] + [0, 0, 2]

    loads, folder = [], tmp_path / "nli"
    monkeypatch.setattr(NliModel, "load", lambda *arguments: loads.append(arguments) or Model())
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    for predictor in (None, "logistic"):
        arguments = TEXTS, RIGHT, TEXTS, lambda _, ok: ok, 0.2
        assert select_drafts(*arguments, nli=folder, predictor=predictor).selected.any()
    assert len(loads) == 2
    fitted = Selector(nli=folder).fit(TEXTS, RIGHT)
    fitted.save(tmp_path / "s.json")
    assert Selector.load(tmp_path / "s.json").decide(TEXTS).equals(fitted.decide(TEXTS))
    (folder / "config.json").write_text("{ }")
    with pytest.raises(InputError, match="not the NLI model"):
        Selector.load(tmp_path / "s.json").decide(TEXTS)
