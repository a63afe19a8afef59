"""`calibrant triage`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

_REMARKS = {
    "taken as new patients": "came without a patient id, and were taken for new patients",
    "review, no patient id": (
        "have no patient id, so the models may have trained on them. Give ids; or, where there "
        "are none and the models can have seen no patient, say so with --no-patient-seen"
    ),
    "decided before": "were decided before, and are not decided again",
    "waiting": "are not whole yet, and wait for the next run",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inbox",
        metavar="INBOX",
        type=Path,
        help="a folder or a manifest of images, or a table of questions or of your own samples",
    )
    parser.add_argument(
        "--bh",
        action="store_true",
        help="decide by the batch rule (Benjamini-Hochberg), instead of the threshold",
    )
    parser.add_argument(
        "--no-patient-seen",
        action="store_true",
        help="state that the models saw none of the patients, so that studies need no patient id",
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        help="also write a table of every study in INBOX, with those decided before",
    )


def run(args: Namespace) -> None:
    from calibrant.io.tables.write import output_format
    from calibrant.live.ledger import PAGE, TABLE, TRIAGE
    from calibrant.workspace import ledger, live, releases, reviews, root
    from calibrant.workspace.versions import Versions

    source, out = args.inbox.absolute(), args.out and args.out.absolute()
    if out:
        output_format(out)
    with root.enter() as workspace:
        reviews.collect(Versions())
        done = live.triage(source, args.bh, out, args.no_patient_seen)
        ledger.try_commit("Record a triage")
        batches = [name for name in live.LEDGER.batches() if name.endswith(TRIAGE)]
        release = releases.obtain_live(Versions())
    say = release.worded
    new = f"{done['studies']:,} new {say('studies')}"
    print(
        f"Release {done['release']}: {new}, of which {done['passed']:,} pass and "
        f"{done['review']:,} go to review."
    )
    for name, count in done.items():
        if name.startswith("review, "):
            print(f"{count:8,}  {name.removeprefix('review, ')}")
    for name, remark in _REMARKS.items():
        if done.get(name):
            print(f"{done[name]:,} {remark}.")
    if done["other files"]:
        print(f"{done['other files']:,} other files were ignored.")
    for warning in filter(None, [done["suspension"], release.caveat()]):
        print(say(warning))
    for name in batches[-max(done["batches"], 1) :]:
        folder = workspace / live.LEDGER.folder / name
        print(f"{'Decisions' if done['batches'] else 'The latest'}: {folder / PAGE} and {TABLE}")
