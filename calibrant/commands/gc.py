"""`calibrant gc`.

`dvc gc` keeps what one repository refers to, so on a shared cache or a remote it deletes teammates'
results. Nothing here knows what they need, so nothing that they can reach is deleted.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

_RESUME_STORE = Path("data/.store")
# By the first, triage notices that decisions have gone missing. The second holds checkpoints,
# and only of training that is unfinished.
_KEPT = (_RESUME_STORE / "live", _RESUME_STORE / "classifier")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only say how much would be freed")


def run(args: Namespace) -> None:
    from calibrant.workspace import root

    with root.enter():
        files, explanation = _disposable_files()
        size = sum(file.stat().st_size for file in files)
        if not args.dry_run:
            for file in files:
                file.unlink()
    verb = "Would free" if args.dry_run else "Freed"
    print(f"{verb} {size / 1e6:,.1f} MB in {len(files):,} files. {explanation}")


def _disposable_files() -> tuple[list[Path], str]:
    """The files, and a sentence on what was kept."""
    from calibrant.workspace import dvc

    flows, cache = dvc.read_flows(dvc.FLOWS), dvc.Cache()
    # An unfinished run resumes from the store. After that it only saves time as the cohort grows.
    finished = all(stage.fresh for stage in flows["reports"])
    files = [file for file in _RESUME_STORE.rglob("*") if finished and file.is_file()]
    files = [file for file in files if not any(map(file.is_relative_to, _KEPT))]
    unrecorded = any(dvc.NEVER_RUN in s.reasons for stages in flows.values() for s in stages)
    if dvc.DAMAGED_LOCK.exists() and unrecorded:
        return files, "The cache is kept until a run has rebuilt dvc.lock from it."
    if cache.is_shared or not cache.folder.resolve().is_relative_to(Path(".dvc").resolve()):
        return files, "The cache is shared, so nothing in it is deleted."
    kept = "Every committed run can still be restored, and the remote is untouched."
    return files + cache.unused(), kept
