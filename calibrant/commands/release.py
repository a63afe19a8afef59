"""`calibrant release`."""

import datetime
from argparse import ArgumentParser, Namespace
from pathlib import Path

from calibrant.errors import InputError

_NEW = _LIVE = ""  # --promote and --validate without a name


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--promote",
        metavar="RELEASE",
        nargs="?",
        const=_NEW,
        help="make that release live; with none named, the one made now. The first needs no asking",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--recalibrate",
        metavar="SINCE",
        type=datetime.date.fromisoformat,
        help="keep the live release's models, and calibrate on audited studies since this date",
    )
    instead.add_argument("--rollback", action="store_true", help="go back to the last live release")
    instead.add_argument(
        "--lift-hold",
        action="store_true",
        help="let the live release pass drafts again after a shift, without waiting for reports",
    )
    instead.add_argument("--list", action="store_true", help="only show the releases")
    instead.add_argument(
        "--validate",
        metavar="RELEASE",
        nargs="?",
        const=_LIVE,
        help="only write that release's validation document again; with none named, the live one's",
    )
    parser.add_argument(
        "--by",
        metavar="COLUMNS",
        type=_names,
        default=[],
        help="give the validation document results by these columns, such as sex,age,site,date",
    )
    parser.add_argument(
        "--table",
        type=lambda path: Path(path).expanduser().absolute(),
        help="has columns for --by that the cohort lacks, beside study_id or patient_id",
    )


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def run(args: Namespace) -> None:
    from calibrant.workspace import ledger, live, releases, reviews, root, validation
    from calibrant.workspace.versions import Versions, promoted_releases, write_promoted

    _refuse_clashes(args)
    with root.enter():
        versions, promoted = Versions(), promoted_releases()
        if args.list:
            for name in releases.names():
                print(f"{name}{'  live' if name in promoted[-1:] else ''}")
            return
        columns = validation.read_columns(args.by, args.table)
        if args.validate is not None:
            name = args.validate
            release = releases.obtain(name, versions) if name else releases.obtain_live(versions)
            release.verify()
            path = validation.write(release, columns, versions)
            versions.push()
            ledger.try_commit(f"Record a validation document of release {release.name}")
            print(f"Validation document: {path}")
            return
        reviews.collect(versions)
        ledger.restore(versions)
        if args.lift_hold:
            live.lift_hold(versions)
            versions.push()
            ledger.try_commit(f"Lift the hold on release {promoted[-1]}")
            print(f"The hold on release {promoted[-1]} is lifted, and the ledger records that.")
            return
        if args.rollback:
            if len(promoted) < 2:
                raise InputError("no other release has been live, so there is none to go back to.")
            promoted.pop()
            name = promoted[-1]
        elif args.promote:
            name = releases.find(args.promote)
        elif args.recalibrate:
            with live.open_ledger(versions) as index:
                name = releases.recalibrate_live(index, args.recalibrate, versions)
        else:
            name = releases.freeze_run(versions)
            validation.keep_trial(releases.obtain(name, versions), versions)
        release = releases.obtain(name, versions)
        document: Path | InputError | None = None
        if args.rollback or args.promote:
            releases.check(name, versions)
        elif columns or not validation.has_document(name):
            try:
                document = validation.write(release, columns, versions)
            except InputError as error:  # A fault in a column holds up no release.
                document = error
        if (args.promote is not None or not promoted) and name not in promoted[-1:]:
            promoted.append(name)
        write_promoted(promoted)
        versions.push()
        ledger.try_commit(f"Record release {name}, with {promoted[-1]} live")

        print(f"Release {name} is from {release.origin}. {release.promise()}")
        if caveat := release.caveat():
            print(caveat)
        if name == promoted[-1]:
            print(ledger.suspension() or "It is live.")
        else:
            print(f"{promoted[-1]} is still live. To change: calibrant release --promote {name}")
        if isinstance(document, InputError):
            raise InputError(
                f"no validation document was written: {document} To try again: calibrant release "
                f"--validate {name}"
            )
        if document:
            print(f"Validation document: {document}")


def _refuse_clashes(args: Namespace) -> None:
    makes_none = args.rollback or args.list or args.lift_hold
    if args.promote is not None and (
        makes_none or args.validate is not None or (args.promote and args.recalibrate)
    ):
        raise InputError("--promote RELEASE stands alone; --promote goes only with --recalibrate.")
    if args.by and (makes_none or args.promote):
        raise InputError("--by goes with making a release, or with --validate.")
    if args.table and not args.by:
        raise InputError("--table needs --by, to name the columns to take from it.")
