"""A release's promise in plain words: its state, the grounds, and what to do."""

from calibrant.conformal.selection.promise import CONFIRMING_LEVEL, State
from calibrant.live import promises
from calibrant.live.ledger import AUDIT, Ledger
from calibrant.live.promises import READERS, Promise, Row
from calibrant.live.verdicts import REVIEW
from calibrant.wording import for_answers, percent

_RECALIBRATE = "recalibrate (`calibrant release --recalibrate SINCE --promote`)"
_ON_VERDICTS = "calibrate a new release on readers' verdicts (`calibrant review --calibrate`)"


def headline(promise: Promise) -> str:
    state = "BROKEN" if promise.state == State.BROKEN else promise.state
    which = "live" if promise.live else "not live"
    return (
        f"Release {promise.release} ({which}): its promise of at most {percent(promise.alpha)} "
        f"misaligned drafts is {state}."
    )


def grounds(promise: Promise) -> list[str]:
    state = promise.state
    heard = [row for row in promise.rows if row.judged or row.skipped]
    telling = [row for row in heard if row.state == state]
    if state == State.BROKEN:
        found = f"The audit found the breach on {promise.broken_on}: chance doesn't explain it."
        return [*(_counts(row, promise.alpha) for row in telling or heard), found]
    if state == State.IN_DOUBT:
        held = ["Recent scores differ from those of calibration, so nothing passes."] * promise.held
        unproved = ["That is no proof of a breach yet."] * bool(telling)
        return [*held, *(_counts(row, promise.alpha) for row in telling), *unproved]
    if state == State.CONFIRMED:
        return [f"{_counts(row, promise.alpha)} {_bound(row)}" for row in telling]
    if not heard:
        what = "been judged" if promise.drafts else "passed"
        return [f"No draft has {what} yet, so nothing is known."]
    why = "too old" if all(row.stale for row in heard) else "too few, or too many are missing,"
    return [
        *(_counts(row, promise.alpha) for row in heard),
        f"No breach is no proof: the verdicts are {why} to confirm the promise.",
    ]


def advice(promise: Promise) -> str:
    return f"What to do: {what_to_do(promise)}"


def status_lines(ledger: Ledger, live: str) -> list[str]:
    """From the latest audit's record alone, so that it needs no lock and no release."""
    found, lines = promises.recorded(ledger, live), []
    if live not in [promise.release for promise in found]:
        lines.append(f"Release {live} (live) has not been audited: run `calibrant audit`.")
    for promise in found:
        line = f"{headline(promise)} {advice(promise)}"
        lines.append(for_answers(line) if promise.of_questions else line)
    if found:
        lines.append(f"The audit's figures are of {ledger.latest_record(AUDIT)['at'][:10]}.")
        if ledger.has_since(REVIEW, AUDIT):
            lines.append("Readers' verdicts have come since: run `calibrant audit` to count them.")
    return lines


def what_to_do(promise: Promise) -> str:
    # Recalibrating on reports would not mend the errors that only readers see.
    alarmed = [row.source for row in promise.rows if row.state in (State.IN_DOUBT, State.BROKEN)]
    renew = _ON_VERDICTS if promise.by_verdict or READERS in alarmed else _RECALIBRATE
    learn = "have readers judge the sample in `calibrant review`"
    if not promise.by_verdict:
        learn = f"give `calibrant audit` the reports of all studies, or {learn}"
    if promise.state == State.BROKEN:
        check = "have a person read the drafts that it passed, the latest first"
        if not promise.live:
            return f"{check}. Don't go back to it."
        return f"{check}. Passing is suspended until a new release: {renew}, or retrain."
    if promise.suspended:
        return "make a new release. This one passes nothing, as a later one broke its promise."
    if promise.held and promise.live:
        return f"find out what changed. To clear the hold, {learn}. Or {renew}."
    if promise.state == State.CONFIRMED:
        return "keep auditing, as new studies may change." if promise.live else "nothing."
    if not promise.drafts:
        return "audit again once drafts have passed." if promise.live else "nothing."
    learn += " (`calibrant audit --sample SHARE` enlarges it)."
    if promise.state == State.IN_DOUBT:
        then = f" If the error stays this high, {renew}." * promise.live
        return f"look at the misaligned drafts. To settle it, {learn}{then}"
    return f"to confirm it, {learn}"


def _counts(row: Row, alpha: float) -> str:
    said = f"By the {row.source}, {row.misaligned:,} of {row.judged:,} {row.drafts} are misaligned"
    said += f" ({row.misaligned / row.judged:.1%})" if row.judged else ""
    if row.skipped:
        return f"{said}; {row.skipped:,} more were skipped, and count against the promise."
    alarming = row.state in (State.IN_DOUBT, State.BROKEN)
    lately = alarming and row.misaligned <= alpha * row.judged
    return said + (f", but lately more than {percent(alpha)}." if lately else ".")


def _bound(row: Row) -> str:
    return (
        f"With {1 - CONFIRMING_LEVEL:.0%} confidence the error is at most {row.bound:.1%}, for "
        f"studies up to {row.through}, even if every missing verdict is an error."
    )
