"""Groups from a user's columns, and what may be told of them. All data are simulated."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from calibrant.errors import InputError
from calibrant.live.validation.disclosure import Disclosure
from calibrant.live.validation.groups import Column, Source


def cohort(count, passed=True, aligned=True, repeats=1):
    ids = [f"s{at}" for at in range(count)]
    patients = [str(at // repeats) for at in range(count)]
    return pd.DataFrame(
        {"study_id": ids, "patient": patients, "passed": passed, "aligned": aligned}
    )


def named(**sizes):
    return pd.Series(np.repeat(list(sizes), list(sizes.values())))


def sizes_of(results):
    return {result.name: result.studies for result in results}


def groups(name, cells):
    tested = cohort(len(cells))
    table = pd.DataFrame({name: list(map(str, cells))}, dtype="str")
    found = Column.read(Source(table, tested["study_id"]), name).groups(tested)
    return sizes_of(Disclosure(tested, 0.1).by(found))


def test_a_small_group_takes_another_with_it_and_patients_count_not_studies():
    sites = named(a=60, b=30, c=10)
    assert sizes_of(Disclosure(cohort(100), 0.1).by(sites)) == {"a": 60, None: 40}
    assert sizes_of(Disclosure(cohort(100, repeats=3), 0.1).by(named(a=72, b=28))) == {None: 100}
    assert sizes_of(Disclosure(cohort(100), 0.1).by(named(a=89, b=11))) == {"a": 89, "b": 11}


def test_where_nearly_all_pass_the_error_is_only_bounded():
    at = np.arange(200)
    disclosure = Disclosure(cohort(200, passed=at > 2, aligned=at < 177), 0.1)
    assert disclosure.overall.passed is disclosure.overall.misaligned is None
    assert disclosure.bound() == (30, pytest.approx(binomtest(30, 197).proportion_ci().high))
    assert Disclosure(cohort(200, passed=at < 9), 0.1).bound() == (None, 1)


def test_one_table_less_another_leaves_no_small_group():
    disclosure = Disclosure(cohort(200), 0.1)
    assert len(disclosure.by(named(a=40, b=40, c=3, d=17, e=100))) == 4
    # North less a and b would be the three of c.
    assert "north" not in sizes_of(disclosure.by(named(north=83, east=17, south=100)))
    assert len(Disclosure(cohort(200), 0.1).by(named(north=83, east=17, south=100))) == 3


def test_no_cell_that_follows_from_a_table_has_few_patients():
    """The oracle: a set's size follows if its indicator is in the span of those that are told."""
    rng, shown, withheld = np.random.default_rng(0), 0, 0
    for _ in range(60):
        count = int(rng.integers(40, 500))
        flags = rng.random((2, count)) < rng.uniform(0.3, 1, (2, 1))
        tested = cohort(count, *flags, repeats=int(rng.integers(1, 3)))
        names = pd.Series(rng.choice(list("abcd"), count, p=rng.dirichlet([1] * 4)))
        disclosure = Disclosure(tested, 0.1)
        results = disclosure.by(names)
        merged = ~names.isin([result.name for result in results])
        members = [names == one.name if one.name else merged for one in results]
        stages = np.array([np.ones(count, bool), flags[0], flags[0] & ~flags[1]])
        told = []
        for result, rows in zip([disclosure.overall, *results], [stages[0], *members], strict=True):
            numbers = (result.studies, result.passed, result.misaligned)
            for number, cell in zip(numbers, stages & np.asarray(rows), strict=True):
                assert number in (None, cell.sum())
                told += [cell] * (number is not None)
            shown, withheld = shown + (numbers[2] is not None), withheld + (numbers[2] is None)
        kinds = pd.factorize(names + stages.sum(axis=0).astype(str))[0]
        atoms = [kinds == kind for kind in range(kinds.max() + 1)]
        small = [atom for atom in atoms if tested["patient"][atom].nunique() < 11]
        basis = np.array(told, float).T
        solver = np.linalg.pinv(basis)
        for size in (1, 2, 3):
            for cell in map(sum, combinations(small, size)):
                follows = np.allclose(basis @ (solver @ cell), cell)
                assert not follows or tested["patient"][cell > 0].nunique() >= 11
    assert shown > 60 and withheld > 60


@pytest.mark.parametrize("spell", [str, "{:03d}Y".format, lambda n: ">89" if n > 89 else f"{n},0"])
def test_ages_are_in_bands_that_end_at_ninety(spell):
    ages = [5] * 3 + [25] * 20 + [35] * 20 + [45] * 4 + [85] * 20 + [91] * 12 + [104] * 12
    assert groups("Patient Age", [*map(spell, ages), *[""] * 11]) == {
        **{"Under 30": 23, "30 to under 40": 20, "40 to under 90": 24, "90 and over": 24},
        "Not given": 11,
    }


def test_other_kinds_of_column():
    assert groups("age", ["80-89", "90-94", "95+"] * 11) == {"80-89": 11, "90 and over": 22}
    assert list(groups("x", list(range(20, 110)) * 3))[-1] == "90 and over"
    assert list(groups("site", [10, 2, 1] * 11)) == ["1", "2", "10"]
    assert groups("sex", ["F", "F", " f", "M\u202e"] * 11) == {"F": 33, "M": 11}
    days = ["2019-03-01", "2019-12-31", "2021-01-01"] * 11
    assert groups("admitted", days) == groups("StudyDate", [day.replace("-", "") for day in days])
    assert groups("admitted", days) == {"2019": 22, "2021": 11}
    assert list(groups("weight", np.linspace(50.5, 149.5, 300).round(1))) == [
        *("Under 60", "60 to under 80", "80 to under 100", "100 to under 120"),
        *("120 to under 140", "140 and over"),
    ]


@pytest.mark.parametrize(
    ("name", "cell", "cause"),
    [
        ("PatientID", "7", "an id"),
        ("AccessionNumber", "7", "an id"),
        ("Patient Name", "Doe", "an id"),
        ("code", "X{}", "an id"),
        ("code", "7000{}", "an id"),
        ("code", "{}", "an id"),
        ("date_of_birth", "1931-01-01", "date of birth"),
        ("where", "/mnt/pacs/site", "a path"),
        ("where", "scan{}.dcm", "a path"),
        ("history", "cough and fever for three days and now some pain too", "free text"),
    ],
)
def test_what_could_name_a_person_is_refused_without_being_quoted(name, cell, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        groups(name, [cell.format(at) for at in range(600)])
    assert cell.format(1) not in str(refusal.value)


def test_a_table_joins_by_study_or_by_patient(tmp_path):
    def read(text):
        (tmp_path / "more.csv").write_text(text)
        column = Column.read(Source.read(tmp_path / "more.csv"), "sex")
        return column.groups(cohort(4, repeats=2)).tolist()

    assert read("id,MRN,Sex\n5,001,F\n6,1.0,F\n") == ["Not given", "Not given", "F", "F"]
    assert read("patient,study,sex\n0,S0,M\n0,s1,F\n0,s1,\n") == ["M", "F", *["Not given"] * 2]
    for text, cause in [
        ("patient,sex\n0,M\n0,F\n", "row 3: its patient is listed above with another value"),
        ("patient,sex\n9,M\n", "none of the test studies"),
        ("who,sex\n0,M\n", "no column named study_id or patient_id"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(text)
