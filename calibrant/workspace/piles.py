"""What waits for a reader in a workspace that has a live release."""

from calibrant.live.ledger import Ledger
from calibrant.review import Pile
from calibrant.review.live import Decided, Queue, Sample
from calibrant.workspace import ledger
from calibrant.workspace.versions import Versions, live_release


def live_piles(versions: Versions) -> list[Pile]:
    """The queue and the audit's sample; none before the first release.

    Call it inside `root.enter()`. The piles then need no lock, may be shared by threads, and see
    new batches as triage records them.
    """
    if not live_release():
        return []
    ledger.restore(versions)
    decided = Decided(Ledger(ledger.LEDGER.folder.absolute()))
    return [Queue(decided), Sample(decided)]
