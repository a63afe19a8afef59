import sqlite3
import zipfile
from contextlib import closing

import pytest

from calibrant import limits
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet
from calibrant.workspace import live


def test_bad_files_are_named_and_the_others_audited(workspace, calibrant, clinic, tmp_path):
    studies, later = clinic.studies(5), tmp_path / "later"
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    ids = studies["study_id"].tolist()
    later.mkdir()
    (later / "a Roe.csv").write_text(f'study_id,report\n{ids[0]},"Clear.')
    (later / "b Roe.zip").write_bytes(b"PK cut off")
    with zipfile.ZipFile(later / "c Roe.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{ids[1]}.txt", "Clear.")
        archive.writestr(f"{ids[2]}.txt", "a" * (limits.REPORT_BYTES + 1))
    (later / "d Roe.csv").write_text(f"study_id,aligned\n{ids[3]},perhaps")
    (later / "e.csv").write_text(f"study_id,report\n{ids[4]},Clear.")
    for new in (1, 0):
        done = live.audit(later)
        named = [why for why in done if "file number" in why]
        assert done["new reports"] == new and len(named) == 4
        assert all(f"file number {at} " in why for at, why in enumerate(named, 1))
        assert f"limit of {limits.REPORT_BYTES:,} bytes" in named[2]
        assert not any(secret in why for why in named for secret in ("Roe", *ids))
    with pytest.raises(InputError, match="limit of"):
        live.audit(later / "c Roe.zip")

    (later / "a Roe.csv").write_text(f'study_id,report\n{ids[0]},"Clear."')
    done = live.audit(later)
    assert done["new reports"] == 1 and sum("file number" in why for why in done) == 3


def test_an_addendum_alone_adds_to_the_report(workspace, calibrant, clinic, tmp_path):
    studies = clinic.studies(1)
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    for number, report in enumerate(["FINDINGS: Left effusion.", "ADDENDUM: The ward knows."]):
        studies[["study_id"]].assign(report=report).to_csv(table := tmp_path / f"{number}.csv")
        calibrant("audit", table)
    latest = max(workspace.glob("data/ledger/*/*-audit/outcomes.parquet"))
    assert read_parquet(latest)["report"].tolist() == ["Left effusion. The ward knows."]


def test_an_older_index_with_a_column_of_labels_still_serves(workspace, clinic, tmp_path):
    studies = clinic.studies(4)
    live.triage(clinic.manifest(studies[:2], tmp_path / "before"))
    with closing(sqlite3.connect(next(live.STORE.glob("index-*.sqlite")))) as index:
        index.execute("ALTER TABLE studies ADD COLUMN labels")
    done = live.triage(clinic.manifest(studies, tmp_path / "after"))
    assert (done["decided before"], done["studies"]) == (2, 2)
    studies[["study_id", "report"]].to_csv(tmp_path / "reports.csv")
    assert live.audit(tmp_path / "reports.csv")["new reports"] == 4
