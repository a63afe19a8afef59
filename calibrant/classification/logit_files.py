"""Read a classifier's outputs from .npz, .npy or a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from calibrant.classification import label_lists
from calibrant.classification.npz import read_arrays
from calibrant.conformal.inputs import RowError, as_column, sorted_patients
from calibrant.conformal.sets import classes as naming
from calibrant.conformal.sets import multilabel
from calibrant.conformal.sets.blocks import Rows, Transform, as_matrix, probability_total
from calibrant.conformal.sets.sample import Sample
from calibrant.errors import InputError

_ARRAYS = ("logits", "probabilities", "probs")


@dataclass(frozen=True)
class Contents:
    """What a file holds. Only the logits are always there."""

    logits: np.ndarray
    labels: Any = None
    groups: Any = None
    classes: list[str] | None = None
    others: Any = None  # a DataFrame of a table's columns that aren't logits
    named_probabilities: bool = False


def read_labelled(
    path: Path,
    group: str | None = None,
    like: Sample | None = None,
    classes: list[str] | None = None,
) -> Sample:
    """Logits and labels. `group` names the patient column; `classes`, or `like`'s, are expected."""
    classes = like.classes if like else classes
    found = read_logits(path, classes, group, labelled=True)
    several = found.labels.ndim == 2
    if like and several != like.multilabel:
        raise InputError(f"Only one of {path.name} and the run's data has several labels a row.")
    if found.named_probabilities and several and multilabel.share_within_unit(found.logits) < 1:
        raise InputError(
            f"{path.name}: the values are named as probabilities, but some lie outside 0 to 1. If "
            "they are logits, name them so."
        )
    if found.named_probabilities and not several and probability_total(found.logits) is None:
        raise InputError(
            f"{path.name}: the values are named as probabilities, but a row's don't sum to 1. Give "
            "one for each class and nothing else; or, if they are logits, name them so. For "
            "several labels a row, give a column of 0 and 1 for each class in place of `label`."
        )
    if like and (count := found.logits.shape[1]) != (wanted := like.logits.shape[1]):
        raise InputError(f"{path.name} has {count} classes, but the run's data has {wanted}.")
    return Sample(found.logits, found.labels, found.groups, found.classes or classes)


def read_logits(
    path: Path,
    classes: list[str] | None,
    group: str | None = None,
    labelled: bool = False,
    several: bool = False,
) -> Contents:
    """With the columns in the order of `classes`, if those are known.

    `several` says that rows without labels are a multi-label classifier's.
    """
    if path.suffix.lower() in (".npz", ".npy"):
        raw = _read_arrays(path, labelled, group)
    else:
        from calibrant.classification.logit_tables import read_columns  # imports pandas

        raw = Contents(**read_columns(path, labelled, group, classes))
    try:
        return _checked(raw, classes, labelled, several)
    except InputError as error:
        if isinstance(error, RowError) and raw.others is not None:
            row = raw.others.index[error.row]
            raise InputError(f"{path.name}, row {row} {error.fault}") from None
        raise InputError(f"{path.name}: {error}") from None


def _checked(raw: Contents, wanted: list[str] | None, labelled: bool, several: bool) -> Contents:
    labels = raw.labels
    if labels is not None:
        known = raw.classes or wanted or []
        lists = label_lists.are_lists(labels, [*known, *naming.unmarked(known)])
        several = lists or multilabel.is_multilabel(raw.logits, labels)
    logits = as_matrix(raw.logits, least_columns=1 if several else 2)
    n_rows, n_classes = logits.shape
    names = naming.class_names(None, raw.classes, n_classes)
    if wanted and len(wanted) != n_classes:
        raise InputError(f"There are {n_classes} columns of logits for {len(wanted)} classes.")
    # A calibration array keeps its order, which new arrays without names will share.
    header = raw.others is not None and all(str(name).isdecimal() for name in names or ())
    if names and not wanted and (header or not labelled) and naming.is_numbering(names):
        # 0, 1, 10, 11, 2 is how a sorted header spells 0, 1, 2, ...
        wanted = [names[at] for at in naming.find_names(range(n_classes), names)]
    if labels is not None and several:
        if lists:
            labels = label_lists.as_flags(labels, names or wanted or [*map(str, range(n_classes))])
        labels = multilabel.true_findings(labels, logits.shape, None)[0]
    if names and wanted and names != wanted:
        order = naming.column_order(names, wanted)
        logits, names = logits[:, order], wanted
        labels = labels[:, order] if labels is not None and several else labels
    if several:
        multilabel.check_scores(logits)
        # Under a finding's bare name, a table may hold either its score or its label.
        bare = raw.others is not None and not raw.named_probabilities
        if bare and n_rows and np.isin(logits, (-1, 0, 1)).all():
            raise InputError(
                "The classes' columns hold only 0 and 1, so they look like labels. Give every "
                "class a column of scores named prob_NAME or logit_NAME."
            )
    else:
        Rows(logits, Transform(total=probability_total(logits))).map(lambda block: None)  # checks
        if labels is not None:
            labels = naming.label_columns(labels, logits.shape, names or wanted)
    groups = None
    if raw.groups is not None:
        groups = as_column(raw.groups, "groups", n_rows, "rows")
        groups = sorted_patients(groups) if labelled else groups
    return Contents(logits, labels, groups, names, raw.others, raw.named_probabilities)


def _read_arrays(path: Path, labelled: bool, group: str | None) -> Contents:
    arrays = read_arrays(
        path, {*_ARRAYS, "classes", "groups", group, "labels" if labelled else None}
    )
    key = next((name for name in _ARRAYS if name in arrays), "logits")
    for name in (key, *(("labels", group) if labelled else ())):
        if name and name not in arrays:
            raise InputError(f"{path.name} has no array named {name!r}.")
    classes = None
    if "classes" in arrays:
        if (count := arrays["classes"].size) > max(arrays[key].shape[1:], default=2):
            raise InputError(f"{path.name} has {count} class names, and fewer columns of logits.")
        classes = np.atleast_1d(arrays["classes"]).astype(str).tolist()
    groups = arrays.get(group or "groups", arrays.get("groups"))
    return Contents(arrays[key], arrays.get("labels"), groups, classes, None, key != "logits")
