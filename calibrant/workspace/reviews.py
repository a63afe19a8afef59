"""Move readers' verdicts from the journal, where `calibrant review` saves them, to the ledger."""

from contextlib import suppress

from filelock import Timeout

from calibrant.live import verdicts
from calibrant.review.journal import open_journal
from calibrant.workspace import ledger, root
from calibrant.workspace.ledger import LEDGER
from calibrant.workspace.versions import DATA, Versions

JOURNAL = DATA / "reviews/journal.sqlite"


def has_uncollected() -> bool:
    if not JOURNAL.exists():
        return False
    with open_journal(JOURNAL) as journal:
        return journal.has_uncollected()


def collect(versions: Versions) -> None:
    """Call it inside `root.enter()`. If it is killed at any point, the next call finishes."""
    if not has_uncollected():
        return
    ledger.restore(versions)
    with open_journal(JOURNAL) as journal:
        rows = journal.rows()
    new = rows[~rows["id"].isin(verdicts.read(LEDGER)["id"])]
    if len(new):
        verdicts.add(LEDGER, new.reset_index(drop=True))
    ledger.record(versions)
    ledger.try_commit("Record readers' verdicts")
    with open_journal(JOURNAL) as journal:
        journal.mark_collected(int(rows.index[-1]))
    versions.push()


def collect_if_free() -> None:
    """From outside `root.enter()`. While another command works here, the verdicts wait."""
    if has_uncollected():
        with suppress(Timeout), root.enter(wait=False):
            collect(Versions())
