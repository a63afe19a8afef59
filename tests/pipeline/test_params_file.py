"""params.yaml as people save and mistype it."""

import pytest

from calibrant.errors import InputError
from calibrant.tasks.settings.file import load_params, read_yaml
from calibrant.workspace.params import change_params, parse_assignments, quote_dates

from .driver import ROOT

CLEAN = (ROOT / "params.yaml").read_text()


@pytest.fixture
def params_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text(CLEAN)
    return tmp_path / "params.yaml"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("# Every", "\ufeff# Every"),
        ("\nseed:", "---\n\n\nseed:"),
        ("alpha: 0.2", 'alpha: "0.2"'),
        ("alpha: 0.2", "alpha: 2e-1"),
        ("alpha: 0.2", "alpha: .2"),
        ("device: auto", "device: AUTO"),
        (": false", ": No"),
        (": true", ": TRUE"),
        (": null", ": ~"),
        (": null", ":"),
        (": null", ": None"),
    ],
)
def test_other_spellings_give_the_same_settings(params_file, old, new):
    assert old in CLEAN
    clean = load_params()
    params_file.write_bytes(CLEAN.replace(old, new).encode())
    assert load_params() == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alpha: 0.2", "alhpa: 0.2", r"select.alhpa is not a setting. Did you mean select.alpha\?"),
        ("alpha: 0.2", "Alpha: 0.2", r"Did you mean select.alpha\?"),
        ("alpha: 0.2", "alpha: 20", "select.alpha is 20: input should be less than 1"),
        ("alpha: 0.2", "alpha: 0,2", "select.alpha is '0,2'"),
        ("alpha: 0.2", "alpha: .nan", "select.alpha is nan"),
        ("alpha: 0.2", "", "select.alpha is missing"),
        ("alpha: 0.2", "alpha: 0.2\n  alpha: 0.3", "line .* duplicate key"),
        ("  alpha: 0.2", "\talpha: 0.2", r"line \d+, is not valid YAML"),
        ("device: auto", "device: gpu", "compute.device is 'gpu': .* 'cpu' or 'cuda'"),
        ("patch_size:", "patchsize:", "finetune.encoder.patchsize is not a setting"),
    ],
)
def test_a_mistake_is_named(params_file, old, new, message):
    params_file.write_text(CLEAN.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_params()


def test_set_changes_one_line_and_keeps_its_comment(params_file):
    assert change_params(parse_assignments(["select.alpha=0.3"])).select.alpha == 0.3
    assert params_file.read_text() == CLEAN.replace("alpha: 0.2", "alpha: 0.3")


@pytest.mark.parametrize("assignment", ["select.alpha=2", "select.alhpa=0.1", "seed.x=1", "seed"])
def test_a_refused_set_writes_nothing(params_file, assignment):
    with pytest.raises(InputError, match=assignment.partition("=")[0]):
        change_params(parse_assignments(["seed=5", assignment]))
    assert params_file.read_text() == CLEAN


def test_a_date_is_stored_as_text_whether_set_or_typed(params_file):
    change_params(parse_assignments(["holdout.cutoff=2026-01-31"]))
    assert read_yaml(params_file)["holdout"]["cutoff"] == "2026-01-31"
    params_file.write_text(CLEAN.replace("cutoff: null", "cutoff: 2026-01-31"))
    typed = load_params()
    quote_dates()
    assert read_yaml(params_file)["holdout"]["cutoff"] == "2026-01-31"
    assert load_params() == typed


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("[" * 5000 + "]" * 5000, "50 levels"),
        ("- " * 5000 + "1", "50 levels"),
        ("&loop [*loop]", "50 levels"),
        ("[&a0 [], " + "".join(f"&a{n + 1} [*a{n}], " for n in range(5000)) + "]", "50 levels"),
        ("[&a0 [], " + "".join(f"&a{n + 1} [*a{n}, *a{n}], " for n in range(40)) + "]", "100,000"),
    ],
    ids=["brackets", "dashes", "endless", "deep aliases", "wide aliases"],
)
def test_yaml_past_the_limits_is_refused(params_file, text, limit):
    params_file.write_text(text)
    with pytest.raises(InputError, match=f"limit of {limit}"):
        load_params()
    with pytest.raises(InputError, match=f"limit of {limit}"):
        parse_assignments([f"seed={text}"])


def test_the_nesting_limit_is_exact_and_holds_for_keys():
    assert parse_assignments(["seed=" + "[" * 50 + "]" * 50])
    for assignment in ("seed=" + "[" * 51 + "]" * 51, "a." * 5000 + "a=1"):
        with pytest.raises(InputError, match="limit of 50 levels"):
            parse_assignments([assignment])
