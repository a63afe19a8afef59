"""`calibrant review`."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from calibrant.errors import InputError

if TYPE_CHECKING:
    from calibrant.review import Pile
    from calibrant.workspace.versions import Versions

_COLLECT_SECONDS = 600


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--calibrate",
        metavar="N",
        nargs="?",
        type=int,
        default=False,
        help="deal a random sample of the run's drafts, until N have verdicts (default: 300). "
        "Without this, a live release's studies are served if there is one",
    )
    parser.add_argument(
        "--reader", metavar="NAME", default="", help="the name that the page offers"
    )
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1; by default, a free one")


def run(args: Namespace) -> None:
    from calibrant.live import verdicts
    from calibrant.review.desk import Desk
    from calibrant.review.guard import Guard
    from calibrant.review.server import create_app
    from calibrant.review.serving import every, listen, serve
    from calibrant.workspace import ledger, reviews, root
    from calibrant.workspace.versions import Versions

    if type(args.calibrate) is int and args.calibrate < 1:
        raise InputError("--calibrate needs a number of verdicts above 0.")
    with listen(args.port) as listener:
        port = listener.getsockname()[1]
        with root.enter() as workspace:
            versions = Versions()
            reviews.collect(versions)
            ledger.restore(versions)
            piles = _piles(args, versions)
            desk = Desk(piles, workspace / reviews.JOURNAL, verdicts.read(ledger.LEDGER))
        file = workspace / reviews.JOURNAL.with_name(f"secret-{port}")
        with _secret_in(file) as secret, every(_COLLECT_SECONDS, reviews.collect_if_free):
            guard = Guard(secret)
            app = create_app(desk, guard, args.reader)
            serve(app, listener, ready=lambda: _invite(port, guard.ticket, file))
    reviews.collect_if_free()
    if reviews.has_uncollected():
        print("\nAll verdicts are saved. The next command will move them into the ledger.")
    else:
        print("\nAll verdicts are in the ledger.")


def _piles(args: Namespace, versions: "Versions") -> list["Pile"]:
    from calibrant.workspace.versions import live_release

    if args.calibrate is False and live_release():
        from calibrant.workspace.piles import live_piles

        return live_piles(versions)
    from calibrant.workspace.calibration import pile

    return [pile(args.calibrate or None)]


@contextmanager
def _secret_in(file: Path) -> Iterator[str]:
    """A new one for each start, so that it is worthless to whoever takes the port next."""
    from calibrant.flows.environment import new_secret, write_secret

    secret = new_secret()
    write_secret(file, secret)
    try:
        yield secret
    finally:
        file.unlink(missing_ok=True)


def _invite(port: int, ticket: str, file: Path) -> None:
    """Only a terminal gets a link that logs in, as any other output may be a log."""
    address, command = f"http://127.0.0.1:{port}/", f"`cat {shlex.quote(str(file))}`"
    if sys.stdout.isatty():
        print(f"Review at {address}#{ticket}\nThat link works once.", end=" ")
        print(f"After that, log in with the line that {command} prints.")
    else:
        print(f"Review at {address}\nLog in with the line that {command} prints.")
    print("Each verdict is saved as it is given. Stop with Ctrl-C.", flush=True)
