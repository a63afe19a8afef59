import dataclasses
import datetime

import numpy as np
import pytest

from calibrant.cohorts.demo.phantom import Scanner, frontal
from calibrant.cohorts.demo.population import PREVALENCE, Finding, Population, visits
from calibrant.cohorts.demo.wording import compose, report_file
from calibrant.cohorts.reports.sections import read_sections


def summary(population):
    return [(visit.study_id, visit.date, visit.findings) for visit in visits(population)]


def drawn(findings, scanner=None):
    visit = dataclasses.replace(next(visits(Population(1))), findings=findings)
    return np.asarray(frontal(visit, scanner or Scanner())).astype(float)


def test_a_larger_population_only_adds_patients():
    assert summary(Population(20)) + summary(Population(10, first_patient=20)) == summary(
        Population(30)
    )


def test_another_seed_gives_other_patients():
    ids = [{visit.patient_id for visit in visits(Population(50, seed))} for seed in (0, 1)]
    assert ids[0].isdisjoint(ids[1])


def test_dates_prevalence_and_scanner_can_change():
    later = Population(300, start=datetime.date(2030, 1, 1), days=31, prevalence=0.5)
    assert {(day.year, day.month) for _, day, _ in summary(later)} == {(2030, 1)}
    counts = [sum(len(found) for *_, found in summary(one)) for one in (Population(300), later)]
    assert counts[1] / counts[0] == pytest.approx(0.5, abs=0.1)
    assert drawn({}, Scanner(gamma=2)).mean() < drawn({}).mean() - 20


@pytest.mark.parametrize("name", [name for name in PREVALENCE if name != "Support Devices"])
def test_a_finding_shows_as_much_as_its_visibility(name):
    changes = [
        np.abs(drawn({name: Finding(level, True)}) - drawn({})).sum() for level in (0, 0.2, 1)
    ]
    assert 0 == changes[0] < changes[1] < changes[2] / 2


def test_reports_state_hedge_and_deny_and_survive_the_reader():
    codes = set()
    for visit in visits(Population(200)):
        findings, impression, labels = compose(visit)
        read = read_sections(report_file(findings, impression, visit)).reference
        assert read == f"{findings} {impression}".strip()
        present = {name for name in PREVALENCE if labels.get(name, 0) != 0}
        assert present == visit.findings.keys()
        codes |= {labels.get("Edema")}
    assert codes == {1, 0, -1, None}
