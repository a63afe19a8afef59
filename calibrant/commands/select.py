"""Pass candidates so that the expected share of misaligned ones among them is at most alpha."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibrant.errors import InputError

if TYPE_CHECKING:
    from calibrant.alignment.selector import Selector

_SETTINGS = ("alpha", "delta", "predictor", "break_ties", "random_state")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("calibration", type=Path, help="a table with `aligned` and the evidence; or saved .json")
    add("candidates", type=Path, help="a table with the same evidence: by default, `score`")
    add("--alpha", type=float, help="the false discovery rate to hold (default: 0.1)")
    add(
        "--out",
        type=Path,
        required=True,
        help="the candidates, with `score`, `p_value`, `selected`",
    )
    add("--save", type=Path, metavar="JSON", help="keep the selector, to give as CALIBRATION")
    add("--patient", metavar="COLUMN", help="default: patient, patient_id, subject_id or group")
    add("--strata", metavar="COLUMN", help="control each value apart (default: stratum)")
    form = parser.add_mutually_exclusive_group().add_argument
    form(
        "--features", nargs="+", metavar="COLUMN", help="fit a score on these, in place of `score`"
    )
    form("--samples", nargs="+", metavar="COLUMN", help="texts or lists of them; the draft first")
    predictors = ["logistic", "forest", "xgboost", "auto"]
    add("--predictor", choices=predictors, help="to fit on the features (default: logistic)")
    rule = parser.add_mutually_exclusive_group().add_argument
    rule("--delta", type=float, help="for a stream: use a threshold that fails with this chance")
    rule("--break-ties", action="store_true", default=None, help="order equal scores at random")
    rule("--bh", action="store_true", help="with a saved selector: decide one batch, not a stream")
    add("--seed", type=int, dest="random_state", metavar="SEED", help="for the split and for ties")


def run(args: argparse.Namespace) -> None:
    from calibrant.alignment.selector import Selector
    from calibrant.alignment.tables import PATIENT, Roles, fit_rows, select_rows
    from calibrant.io.tables.read import read_table
    from calibrant.io.tables.write import write_table

    _check(args)
    given = {name: value for name in _SETTINGS if (value := getattr(args, name)) is not None}
    names = args.features, args.patient, args.strata, args.samples
    expected = "score", *(args.features or args.samples or ()), *PATIENT
    if saved := _is_json(args.calibration):
        selector = _load(args.calibration, given)
        candidates = read_table(args.candidates, expect=(*expected, *(selector.form_.names or ())))
        columns = Roles.of_saved(selector, candidates, *names)
    else:
        labelled = read_table(args.calibration, expect=("aligned", *expected))
        candidates = read_table(args.candidates, expect=("score", *labelled.columns))
        selector, columns = Selector(**given), Roles.find(labelled, candidates, *names)
        fit_rows(labelled, columns, selector)
    # A saved selector is used again and again, and BH's promise is for one batch.
    by_threshold = args.delta is not None or (saved and not (args.bh or args.break_ties))
    decided, sentences = select_rows(candidates, columns, selector, by_threshold)
    write_table(decided, args.out)
    if args.save:
        selector.save(args.save)
        sentences.append(
            f"Saved {args.save}. It decides by its threshold, or with --bh by the batch rule."
        )
    print(*sentences, sep="\n")


def _check(args: argparse.Namespace) -> None:
    from calibrant.conformal.inputs import as_level
    from calibrant.io.tables.write import output_format

    if args.alpha is not None:
        as_level(args.alpha, "--alpha")
    if not 0 <= (args.random_state or 0) < 2**31:
        raise InputError(f"--seed must be between 0 and {2**31 - 1}")
    output_format(args.out)
    if args.save and not _is_json(args.save):
        raise InputError("--save must end in .json")
    for option, path in {"--out": args.out, "--save": args.save}.items():
        if path and path.resolve() in (args.calibration.resolve(), args.candidates.resolve()):
            raise InputError(f"{option} is one of the input files, and would overwrite it")


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _load(path: Path, given: dict[str, Any]) -> "Selector":
    from calibrant.alignment.selector import Selector

    if not path.is_file():
        raise InputError(f"{path} does not exist")
    selector = Selector.load(path)
    for name, value in given.items():
        if (saved := selector.get_params()[name]) != value:
            raise InputError(f"{path.name} was fitted with {name} {saved}. Fit again to change it.")
    return selector
