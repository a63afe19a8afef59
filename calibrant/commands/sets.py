"""Sets of classes that miss at most alpha of the true labels, be they one or several a row."""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from calibrant.errors import InputError
from calibrant.progress import log

if TYPE_CHECKING:
    from calibrant.conformal.sets.estimator import PredictionSets

_SCALINGS = ["confts", "temperature", "platt", "vector", "entropy", "none"]
_SETTINGS = ("alpha", "score", "scaling", "temperature", "random_state")
_SWITCHES = {
    "allow_empty": "let a set leave out even the top class",
    "class_conditional": "give the guarantee for each class apart",
    "pool_rare_classes": "with --class-conditional: one threshold for the rare classes together",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("calibration", type=Path, help=".npz or a table, with logits and labels; or saved .json")
    add("new", type=Path, help=".npz, .npy or a table, with logits")
    add("--alpha", type=float, help="the share of true labels that may be missed (default: 0.1)")
    add("--out", type=Path, required=True, help="a table with `set` and `set_size`, or .npz")
    add("--wide", action="store_true", help="write a column of 0 and 1 per class, not `set`")
    add("--patient", "--group", metavar="COLUMN", help="default: group, patient or patient_id")
    add("--classes", type=_names, metavar="A,B", help="the classes' columns, in the labels' order")
    add("--score", type=str.lower, choices=["auto", "aps", "raps", "saps", "lac"])
    add("--scaling", type=str.lower, choices=_SCALINGS, help="default: confts")
    add("--temperature", type=float, help="use this temperature, and tune nothing")
    for name, purpose in _SWITCHES.items():
        add(f"--{name.replace('_', '-')}", action="store_true", default=None, help=purpose)
    add("--seed", type=int, dest="random_state", metavar="SEED", help="default: 0")
    add("--save", type=Path, metavar="JSON", help="keep the fitted sets, to give as CALIBRATION")


def run(args: argparse.Namespace) -> None:
    from calibrant.classification.logit_files import read_logits
    from calibrant.classification.set_files import check_output, write_sets

    files = [args.calibration, args.new]
    for output in filter(None, (args.out, args.save)):
        if any(output.resolve() == file.resolve() for file in files):
            raise InputError(f"{output} is given twice, and would be overwritten.")
        files.append(output)
    check_output(args.out)

    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        fitted = _fit_or_load(args)
        names = fitted.classes_.astype(str).tolist()
        numbered = fitted.classes_.dtype.kind == "i" and names == [*map(str, range(len(names)))]
        wanted = args.classes if numbered else names
        new = read_logits(args.new, wanted, args.patient, several=fitted.multilabel_)
        sets = fitted.predict(new.logits, new.groups)
    for note in notes:
        log.warning("%s", note.message)
    if new.groups is None and fitted.most_studies_ is not None:
        log.warning(
            "%s names no patients, so the guarantee needs each to have at most %d of its rows. "
            "Add them, or name their column with --patient.",
            args.new.name,
            fitted.most_studies_,
        )
    write_sets(sets, names, new.others, args.out, args.wide)
    if args.save:
        fitted.save(args.save)
    print(
        f"{len(sets):,} sets, of {sets.sum() / max(len(sets), 1):.2f} of {len(names):,} classes on "
        f"average. {_promise(fitted)}, if the new rows are like the calibration rows.\n"
        f"{_method(fitted)} {fitted.reason_}"
    )


def _promise(fitted: "PredictionSets") -> str:
    if not fitted.multilabel_:
        return f"At least {100 * (1 - fitted.alpha):g}% are expected to hold the true class"
    which = "all true findings together (one finding may fare worse: see --class-conditional)"
    if fitted.class_conditional:
        pooled = fitted.pool_rare_classes and len(fitted.rare_classes_)
        which = "each finding's true cases" + (" (but for the rare findings)" if pooled else "")
    return f"They are expected to miss at most {100 * fitted.alpha:g}% of {which}"


def _method(fitted: "PredictionSets") -> str:
    if not fitted.multilabel_:
        return (
            f"{fitted.score_.upper()} at temperature {fitted.temperature_:.3g}; "
            f"{fitted.n_tuning_:,} rows tuned, {fitted.n_calibration_:,} calibrated."
        )
    rare = ", ".join(fitted.rare_classes_.astype(str))
    too_rare = f" Too rare for a threshold of their own: {rare}." if rare else ""
    return f"{fitted.n_calibration_:,} rows calibrated.{too_rare}"


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _fit_or_load(args: argparse.Namespace) -> "PredictionSets":
    from calibrant.classification.logit_files import read_labelled
    from calibrant.conformal.sets.estimator import PredictionSets

    path, options = args.calibration, vars(args)
    given = {key: options[key] for key in (*_SETTINGS, *_SWITCHES) if options[key] is not None}
    if given.get("scaling") == "none":
        given["scaling"] = None
    if path.suffix.lower() != ".json":
        known = read_labelled(path, args.patient, classes=args.classes)
        return PredictionSets(**given).fit(*known.for_fit())
    fitted = PredictionSets.load(path)
    for name, value in given.items():
        if (saved := fitted.get_params()[name]) != value:
            raise InputError(f"{path.name} was fitted with {name} {saved}. Fit again to change it.")
    return fitted
