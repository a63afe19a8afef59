"""Columns and labels go by name, and files past the limits are refused."""

import io
import json
import time
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import softmax

from calibrant import PredictionSets
from calibrant.classification import npz
from calibrant.classification.logit_files import read_labelled, read_logits
from calibrant.cli import main


@pytest.fixture
def data(generate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return generate(200, 3)


def run(table, *options, new=None):
    table.to_csv("known.csv", index=False)
    (table if new is None else new).to_csv("new.csv", index=False)
    return main(["sets", "known.csv", "new.csv", "--out", "out.npz", *options])


def assert_sets_of(logits, labels):
    expected = PredictionSets().fit(logits, labels).predict(logits)
    np.testing.assert_array_equal(np.load("out.npz")["sets"], expected)


@pytest.mark.parametrize(
    "names",
    [[2, 3, 4], ["1", "2", "3"], [0.5, 1, 2], ["2", "cat", "0"], ["logit_1", "logit_2", "logit_3"]],
)
def test_a_label_is_no_position_among_numbered_classes(data, names):
    logits, labels = data
    with pytest.raises(ValueError, match="never a position"):
        PredictionSets().fit(logits, labels, classes=names)
    assert run(pd.DataFrame(logits, columns=names).assign(label=labels)) == 1


def test_numbered_classes_go_by_name_after_saving(data):
    logits, labels = data
    PredictionSets().fit(logits, labels + 2, classes=[2, 3, 4]).save("sets.json")
    pd.DataFrame(logits, columns=["02", "03", "04"]).iloc[:, ::-1].to_csv("new.csv", index=False)
    assert main(["sets", "sets.json", "new.csv", "--out", "out.npz"]) == 0
    assert_sets_of(logits, labels)


@pytest.mark.parametrize("names", [["True", "False"], [True, False], ["logit_TRUE", "logit_FALSE"]])
def test_booleans_go_by_name(generate, data, names):
    logits, labels = generate(200, 2)
    table, expected = pd.DataFrame(logits, columns=names), PredictionSets().fit(logits, labels)
    for truth in (labels == 0, 1 - labels):
        fitted = PredictionSets().fit(table, truth)
        np.testing.assert_array_equal(fitted.predict(table), expected.predict(logits))
        assert run(table.assign(label=truth)) == 0
        assert_sets_of(logits, labels)
    with pytest.raises(ValueError, match="never a position"):
        PredictionSets().fit(logits, labels == 0, classes=["sick", "well"])


def test_an_array_with_numbered_classes_keeps_its_order(data):
    logits, labels = data
    names = np.array(["2", "0", "1"])
    np.savez("known.npz", logits=logits, labels=names[labels], classes=names)
    np.save("new.npy", logits)
    assert main(["sets", "known.npz", "new.npy", "--out", "out.npz"]) == 0
    assert_sets_of(logits, labels)


@pytest.mark.parametrize("prefix", ["logit_", ""])
def test_the_first_line_is_the_header(data, prefix):
    logits, labels = data
    table = pd.DataFrame(logits).add_prefix(prefix).assign(label=labels, smoker="y")
    table.insert(0, "id", range(200))
    assert run(table, new=table.drop(columns="label")) == 0
    assert_sets_of(logits, labels)


@pytest.mark.parametrize(
    "names",
    [
        ["id", "prob", "weight"],
        ["id", "prob_1", "weight"],
        ["a", "b", "age"],
        ["logit_0", "logit_1", "logit_max"],
        ["logit_0", "logit_1", "prob_death"],
    ],
)
def test_a_covariate_never_becomes_a_class(data, names, capsys):
    logits, labels = data
    assert run(pd.DataFrame(softmax(logits, axis=1), columns=names).assign(label=labels % 2)) == 1
    assert "--classes" in capsys.readouterr().err


def test_the_option_names_the_classes_and_their_order(data):
    logits, labels = data
    table = pd.DataFrame(logits, columns=list("abc")).assign(weight=0.5, label=labels)
    assert run(table.iloc[:, ::-1], "--classes", "a,b,c") == 0
    assert_sets_of(logits, labels)


def test_classes_may_be_named_like_other_roles(data):
    logits, labels = data
    names = np.array(["patient", "fold", "image"])
    assert run(pd.DataFrame(logits, columns=names).assign(label=names[labels])) == 0
    assert_sets_of(logits, labels)


def test_probabilities_that_do_not_sum_to_one_are_refused(data, capsys):
    logits, labels = data
    table = pd.DataFrame(softmax(logits, axis=1)).add_prefix("prob_").assign(label=labels)
    assert run(table) == 0
    assert run(table.assign(prob_3=0.5)) == 1
    assert "don't sum to 1" in capsys.readouterr().err


@pytest.mark.parametrize("names", [["id", "a", "b"], ["logit_0", "logit_1", "age"]])
def test_the_library_refuses_a_column_named_as_no_class(data, names):
    logits, labels = data
    with pytest.raises(ValueError, match="isn't named like a class"):
        PredictionSets().fit(pd.DataFrame(logits, columns=names), labels)


def test_names_that_match_in_part_are_no_positions(data):
    logits, labels = data
    fitted = PredictionSets().fit(logits, labels, classes=["cat", "dog", "fox"])
    with pytest.raises(ValueError, match="such as 'fox'"):
        fitted.predict(pd.DataFrame(logits, columns=["dog", "cat", "wolf"]))


def test_an_arrow_table_is_as_a_dataframe(data, tmp_path):
    logits, labels = data
    frame = pd.DataFrame(logits, columns=["cat", "dog", "fox"])
    table, names = pa.table(frame), pa.chunked_array([frame.columns[labels].tolist()])
    fitted, expected = PredictionSets().fit(table, names), PredictionSets().fit(frame, labels)
    np.testing.assert_array_equal(fitted.predict(table.select([2, 0, 1])), expected.predict(frame))
    fitted.save("arrow.json")
    expected.save("pandas.json")
    assert (tmp_path / "arrow.json").read_text() == (tmp_path / "pandas.json").read_text()


def header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def test_large_archives_are_refused_before_unpacking(tmp_path):
    (tmp_path / "claims.npy").write_bytes(header((10**8, 8)))
    for name, method in (("claims", zipfile.ZIP_DEFLATED), ("bzip", zipfile.ZIP_BZIP2)):
        with zipfile.ZipFile(tmp_path / f"{name}.npz", "w", method) as archive:
            archive.writestr("logits.npy", header((10**8, 8)))
    with zipfile.ZipFile(tmp_path / "large.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logits.npy", header((10**8, 8)))
        archive.getinfo("logits.npy").file_size = 6_400_000_128
    start = time.process_time()
    tracemalloc.start()
    for name, message in [
        ("large.npz", "limit of 1 GB"),
        ("claims.npz", "shorter than its header"),
        ("claims.npy", "shorter than its header"),
        ("bzip.npz", "not compressed as NumPy"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_logits(tmp_path / name, None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**7
    assert time.process_time() - start < 2


def test_only_compressed_archives_have_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "ARCHIVE_BYTES", 10_000)
    arrays = {"logits": np.zeros((1000, 3)), "labels": np.zeros(1000, int)}
    np.savez(tmp_path / "plain.npz", **arrays)
    np.savez_compressed(tmp_path / "packed.npz", **arrays)
    assert len(read_labelled(tmp_path / "plain.npz")) == 1000
    with pytest.raises(ValueError, match="save it uncompressed"):
        read_labelled(tmp_path / "packed.npz")


@pytest.mark.parametrize("depth", [50, 100_000])
def test_deep_nesting_is_refused(data, tmp_path, depth):
    path = tmp_path / "sets.json"
    PredictionSets().fit(*data).save(path)
    text = json.dumps(json.loads(path.read_text()) | {"extra": "HERE"})
    path.write_text(text.replace('"HERE"', "[" * depth + "]" * depth))
    with pytest.raises(ValueError, match="limit of 50 levels"):
        PredictionSets.load(path)
