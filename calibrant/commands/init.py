"""`calibrant init`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from urllib.parse import urlsplit

from calibrant import telemetry
from calibrant.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=_absolute, help="new, or already a workspace")
    parser.add_argument(
        "--profile",
        choices=["demo", "real", "full", "paper"],
        help="real (the default with --cohort): for real X-rays on a CPU; full: full-size models, "
        "for a GPU; paper: reproduces the paper; demo (the default otherwise): toy models",
    )
    parser.add_argument(
        "--cohort",
        metavar="PATH",
        type=_absolute,
        action="append",
        default=[],
        help="MIMIC-CXR, Open-i or a manifest; twice if reports and images lie apart",
    )
    parser.add_argument("--remote", metavar="URL", help="a DVC remote to push to and pull from")
    parser.add_argument(
        "--shared-cache", metavar="DIR", type=_absolute, help="a cache folder for a Unix group"
    )


def run(args: Namespace) -> None:
    telemetry.turn_off()
    from calibrant.cohorts.read import read_cohort
    from calibrant.tasks.settings.file import load_params
    from calibrant.tasks.sources import record_fingerprints, sources
    from calibrant.workspace import create, root, templates

    # Whatever can be refused is refused before anything is written.
    unfinished = (args.folder / root.UNFINISHED).exists()
    new = not unfinished and not create.is_workspace(args.folder)
    if new:
        create.refuse_to_overwrite(args.folder)
    remote = args.remote and _remote_url(args.remote)
    cohort = read_cohort(*args.cohort) if args.cohort else None

    args.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(args.folder)
    if new or unfinished:
        create.create(args.profile or ("real" if args.cohort else "demo"))
    with root.enter(initializing=True):
        if args.profile not in (None, templates.installed_profile()):
            raise InputError(
                "This workspace has another profile, and its params.yaml is yours: edit that, or "
                "give a new folder."
            )
        if cohort is not None:
            create.connect_cohort(args.cohort)
            patients = cohort["patient_id"].nunique()
            print(f"The cohort has {len(cohort):,} studies of {patients:,} patients.")
        if remote:
            create.connect_remote(remote)
        if args.shared_cache:
            create.connect_shared_cache(args.shared_cache)
        params = load_params()
        record_fingerprints(params, sources(params))
        create.finish()
    if cohort is not None and not isinstance(params.finetune.encoder, str):
        print("params.yaml has the demo's small models: real X-rays need `--profile real`.")
    print(f"{args.folder} is ready. In it, run `calibrant check` and then `calibrant run`.")


def _absolute(path: str) -> Path:
    return Path(path).expanduser().resolve()


def _remote_url(url: str) -> str:
    if "://" not in url:
        return str(_absolute(url))
    if urlsplit(url).password:
        raise InputError(
            "The remote's URL goes into git, so it can't hold a password. Leave that out, and give "
            "it to `dvc remote modify --local calibrant password`."
        )
    return url
