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
        choices=["demo", "real", "full", "paper", "answers"],
        help="real (the default for a cohort of X-rays): for a CPU; full: full-size models, for a "
        "GPU; paper: reproduces the paper; answers (the default for a table of questions); demo "
        "(the default without a cohort): toy models",
    )
    parser.add_argument(
        "--cohort",
        metavar="PATH",
        type=_absolute,
        action="append",
        default=[],
        help="MIMIC-CXR, Open-i, a manifest or a table of questions; twice if reports and images "
        "lie apart",
    )
    parser.add_argument("--remote", metavar="URL", help="a DVC remote to push to and pull from")
    parser.add_argument(
        "--shared-cache", metavar="DIR", type=_absolute, help="a cache folder for a Unix group"
    )


def run(args: Namespace) -> None:
    telemetry.turn_off()
    from calibrant.cohorts.formats.questions import REFERENCES
    from calibrant.cohorts.read import index_cohort, question_table
    from calibrant.io.tables.columns import find_column
    from calibrant.tasks.settings.file import PARAMS, load_params, read_yaml
    from calibrant.tasks.sources import record_fingerprints, sources
    from calibrant.workspace import create, root, templates

    # Whatever can be refused is refused before anything is written.
    unfinished = (args.folder / root.UNFINISHED).exists()
    new = not unfinished and not create.is_workspace(args.folder)
    if new:
        create.refuse_to_overwrite(args.folder)
    remote = args.remote and _remote_url(args.remote)
    questions = question_table(args.cohort)
    answers = args.profile == "answers" or questions is not None
    if answers and args.profile not in (None, "answers"):
        raise InputError(f"The cohort holds questions, but {args.profile} is a profile for X-rays.")
    task = "answers" if answers else "reports"
    cohort = index_cohort(args.cohort, task).studies if args.cohort else None
    profile = args.profile or ("answers" if answers else "real" if args.cohort else "demo")

    args.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(args.folder)
    if new or unfinished:
        create.create(profile)
    with root.enter(initializing=True):
        if args.profile not in (None, templates.installed_profile()):
            raise InputError(
                "This workspace has another profile, and its params.yaml is yours: edit that, or "
                "give a new folder."
            )
        if cohort is not None:
            if read_yaml(PARAMS)["ingest"]["task"] != task:
                raise InputError(f"This workspace's ingest.task is not {task}: give a new folder.")
            create.connect_cohort(args.cohort, questions)
            size = "{:,} questions in {:,} groups" if answers else "{:,} studies of {:,} patients"
            print(f"The cohort has {size.format(len(cohort), cohort['patient_id'].nunique())}.")
        if remote:
            create.connect_remote(remote)
        if args.shared_cache:
            create.connect_shared_cache(args.shared_cache)
        params = load_params()
        record_fingerprints(params, sources(params))
        create.finish()
    if questions is not None and (column := find_column(questions, *REFERENCES)):
        print(f"Its column {column!r} is taken to hold the right answers.")
    if answers and new:
        print(
            "params.yaml states that the model wasn't trained on these questions. If it was, list "
            "them in holdout.trained_patients."
        )
    elif cohort is not None and not answers and not isinstance(params.finetune.encoder, str):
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
