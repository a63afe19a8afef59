"""Pass candidates so that the expected share of misaligned ones among them is at most alpha."""

import argparse
from pathlib import Path

from calibrant.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("calibration", type=Path, help="a table with `aligned`, and `score` or the --features")
    add("candidates", type=Path, help="the same without `aligned`")
    add("--alpha", type=float, default=0.1, help="the false discovery rate to hold (default: 0.1)")
    add("--out", type=Path, required=True, help="the candidates, plus `p_value` and `selected`")
    add("--patient", metavar="COLUMN", help="default: patient, patient_id, subject_id or group")
    add("--strata", metavar="COLUMN", help="control each value apart (default: stratum)")
    add("--features", nargs="+", metavar="COLUMN", help="fit a score on these, in place of `score`")
    predictors = ["logistic", "forest", "xgboost", "auto"]
    add("--predictor", choices=predictors, default="logistic", help="to fit on the features")
    rule = parser.add_mutually_exclusive_group().add_argument
    rule("--delta", type=float, help="for a stream: use a threshold that fails with this chance")
    rule("--break-ties", action="store_true", help="order equal scores at random")
    add("--seed", type=int, default=0, help="for the split and for ties (default: 0)")


def run(args: argparse.Namespace) -> None:
    from calibrant.alignment.selector import Selector
    from calibrant.alignment.tables import PATIENT, Roles, select_rows
    from calibrant.conformal.inputs import as_level
    from calibrant.io.tables.read import read_table
    from calibrant.io.tables.write import output_format, write_table

    as_level(args.alpha, "--alpha")
    if not 0 <= args.seed < 2**31:
        raise InputError(f"--seed must be between 0 and {2**31 - 1}")
    output_format(args.out)
    if args.out.resolve() in (args.calibration.resolve(), args.candidates.resolve()):
        raise InputError("--out is one of the input files, and would overwrite it")
    labelled = read_table(args.calibration, expect=("aligned", "score", *PATIENT))
    candidates = read_table(args.candidates, expect=("score", *labelled.columns))
    columns = Roles.find(labelled, candidates, args.features, args.patient, args.strata)
    by_threshold = args.delta is not None
    selector = Selector(
        args.alpha, predictor=args.predictor, break_ties=args.break_ties, random_state=args.seed
    )
    if by_threshold:
        selector.delta = args.delta
    decided, sentences = select_rows(labelled, candidates, columns, selector, by_threshold)
    write_table(decided, args.out)
    print(*sentences, sep="\n")
