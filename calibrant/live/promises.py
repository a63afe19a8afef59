"""What the audit has found of each release's promise, as its batches record it."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from calibrant.conformal.selection.promise import State, overall
from calibrant.live.ledger import AUDIT, Ledger, number

if TYPE_CHECKING:
    from calibrant.live.release import Release

REPORTS, READERS = "later reports", "readers' sample"


@dataclass(frozen=True)
class Row:
    """What one source says of one stratum: see `Weighed`."""

    stratum: str
    source: str
    state: str
    judged: int
    misaligned: int
    skipped: int
    waiting: int
    bound: float
    through: str  # the last day that the bound covers
    stale: bool  # the verdicts are too old to bound anything

    @property
    def drafts(self) -> str:
        return "drafts" if self.stratum == "all" else f"{self.stratum} drafts"


@dataclass(frozen=True)
class Promise:
    release: str
    of_questions: bool
    by_verdict: bool  # its criterion, which can make nothing of a report
    alpha: float
    drafts: int  # that had the score to pass
    rows: list[Row]
    broken_on: str | None
    # These follow the ledger as it is now, and not as the audit left it.
    live: bool
    held: bool
    suspended: bool  # by its own breach, or that of a later release

    @property
    def state(self) -> State:
        """A breach is final. Under a hold, new studies are not those that the promise is for."""
        if self.broken_on:
            return State.BROKEN
        if self.held:
            return State.IN_DOUBT
        strata = {row.stratum for row in self.rows}
        return overall([State(r.state) for r in self.rows if r.stratum == one] for one in strata)


def entry(
    release: "Release", drafts: int, rows: list[Row], broken_on: str | None
) -> dict[str, Any]:
    """For a batch's record."""
    return {
        "of_questions": release.takes_questions,
        "by_verdict": release.criterion.needs == "verdict",
        "alpha": release.settings.alpha,
        "drafts": drafts,
        "rows": [asdict(row) for row in rows],
        "broken_on": broken_on,
    }


def recorded(ledger: Ledger, live: str) -> list[Promise]:
    """As of the latest audit: the live release's first, and then the newest."""
    entries = ledger.latest_record(AUDIT).get("promises", {})
    return [
        Promise(
            name,
            **entries[name] | {"rows": [Row(**row) for row in entries[name]["rows"]]},
            live=name == live,
            held=bool(ledger.shift(name)),
            suspended=bool(ledger.breach(name)),
        )
        for name in sorted(entries, key=lambda name: (name != live, -number(name)))
    ]
