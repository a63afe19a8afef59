import pandas as pd

from calibrant.live import sample, verdicts
from calibrant.live.verdicts import AUDIT, PICKED
from calibrant.workspace import live
from calibrant.workspace.piles import live_piles
from calibrant.workspace.versions import Versions

from .readers import NONE, simulated


def test_the_queue_and_the_sample_follow_triage(
    workspace, clinic, decisions, tmp_path, monkeypatch
):
    monkeypatch.setattr(sample, "LEAST", 3)
    queue, blind = live_piles(Versions())
    assert (queue.job, blind.job) == (PICKED, AUDIT)
    assert queue.waiting(NONE) == blind.waiting(NONE) == queue.find("7") == []

    studies, inbox = clinic.studies(40), tmp_path / "in"
    clinic.dicom(tmp_path / "side/1.dcm", studies["picture"][0], "1.1", view="LL")
    live.triage(clinic.manifest(studies[:20], inbox))
    dealt = blind.case(blind.waiting(NONE)[-1])
    said = simulated([dealt], AUDIT, verdicts.DEALT)
    verdicts.add(live.LEDGER, said)
    live.triage(clinic.manifest(studies, inbox))
    live.triage(tmp_path / "side")
    table = decisions()

    waiting = queue.waiting(said)
    assert set(waiting) == set(table.index[table["decision"] == "review"])
    assert table.loc[waiting, "date"].drop("1.1").is_monotonic_increasing
    undrafted = queue.case("1.1")
    assert (undrafted.draft, undrafted.samples) == ("", [])
    assert undrafted.notes["reason"] == "no frontal image"

    study = next(study for study in waiting if study != "1.1")
    case, row = queue.case(study), table.loc[study]
    assert (case.draft, case.notes["reason"]) == (row["draft"], row["reason"])
    assert case.image == inbox / f"{study}.png" and len(case.samples) == 2
    assert study in queue.find(f" {row['patient_id']} ") and study in queue.find(study)
    assert study not in queue.waiting(simulated([case], PICKED, verdicts.ALIGNED))
    studies["picture"][0].rotate(90).save(case.image)
    assert queue.case(study).image is None and len(queue.case(study).pixels) == 32 * 32

    drawn = blind.waiting(said)
    assert drawn[0] == dealt.study_id and 3 <= len(drawn) < sum(table["decision"] == "pass")
    assert set(table.loc[drawn, "decision"]) == {"pass"}
    assert not dealt.notes and not blind.find(dealt.study_id)
    picked = simulated(map(blind.case, drawn), PICKED, verdicts.ALIGNED)
    assert blind.waiting(pd.concat([said, picked])) == drawn
    assert blind.waiting(simulated([dealt], AUDIT, verdicts.SKIPPED)) == drawn[1:]
