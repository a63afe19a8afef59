"""A ledger without models, whose scores and verdicts a test chooses."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import write_parquet
from calibrant.live import ledger, promises
from calibrant.live.audit import Audit
from calibrant.live.index import open_index
from calibrant.live.intake import inbox
from calibrant.live.release import CALIBRATION, Release, Settings
from calibrant.live.rules import decide, standing_of

USUAL = np.random.default_rng(0).random(1000)


@pytest.fixture
def nights(tmp_path):
    """A ledger under a release whose scores are uniform, and pass from 0.5."""
    known = {"patient": np.arange(1000), "score": USUAL, "aligned": USUAL > 0.4}
    settings = Settings(0.2, 0.1, False, "float32", 1, None, 32, False, True, None)
    release = Release(tmp_path / "1-a", settings, {"all": 0.5}, study_limit=2)
    calibration = pd.DataFrame(known).assign(stratum="all", familiar=True)
    write_parquet(calibration, release.folder / CALIBRATION)
    record = ledger.Ledger(tmp_path / "ledger")

    def triage(scores, patients=None, by_batch=False, stratum="all", day="2026-01-01"):
        ids = [f"{record.next_number()}-{at}" for at in range(len(scores))]
        studies = pd.DataFrame({"study_id": ids, "patient": patients or ids, "score": scores})
        studies = studies.assign(
            **dict.fromkeys(["fault", "gate", "given_id", "sent_as", "content", "file"], ""),
            patient_id=studies["patient"],
            **dict.fromkeys(["trained", "nameless", *CONDITIONS], False),
            **{"familiar": True, "stratum": stratum, "accession": "", "day": day},
        )
        standing = standing_of(release, index, studies["patient"])
        decided, shift = decide(studies, release, standing, by_batch)
        begun = {"1-a": ledger.Hold(str(shift), record.next_number())} if shift else {}
        with record.adding(ledger.TRIAGE) as folder:
            write_parquet(decided.assign(release="1-a"), folder / ledger.DECISIONS)
            record.write_record(folder, begun)
        index.catch_up()
        return decided

    with open_index(record, tmp_path) as index:
        yield SimpleNamespace(triage=triage, record=record, index=index, release=release)


@pytest.fixture
def audit(nights, tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(Audit, "_judge", lambda _, __, some: some["verdict"].to_numpy(bool))

    def run(studies=None, aligned=None):
        """Without studies, on readers' verdicts alone. Returns the release's promise."""
        reports = None
        if studies is not None:
            table = studies[["study_id"]].assign(aligned=aligned)
            table.to_csv(tmp_path / "a.csv", index=False)
            reports = inbox.Inbox(tmp_path / "a.csv", nights.index)
        Audit(nights.index, lambda name: nights.release, None).run(reports)
        return promises.recorded(nights.record, "1-a")[0]

    return run
