"""Labelled images: a folder per class, a table of files and labels, or CIFAR-100's binaries."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.classification import finding_columns, label_lists
from calibrant.classification.finding_columns import LIST_COLUMNS
from calibrant.classification.logit_tables import (
    GROUP_COLUMNS,
    LABEL_COLUMNS,
    filled_texts,
    read_groups,
    spare_columns,
)
from calibrant.cohorts.images.table import file_names, image_folders, locate
from calibrant.conformal.sets.classes import is_number
from calibrant.errors import InputError
from calibrant.io.lots import lots
from calibrant.io.tables.columns import find_column, refuse_cells, require_column
from calibrant.io.tables.read import read_table

_FILE_COLUMNS = ("file", "image", "path", "filename", "image_path", "file_path", "image_index")
_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_TRAINING, _HELD_OUT = ("train", "training"), ("test", "val", "valid", "validate", "validation")
_CIFAR_RECORD = np.dtype([("coarse", "u1"), ("fine", "u1"), ("pixels", "u1", (3, 32, 32))])


@dataclass(frozen=True)
class Examples:
    images: np.ndarray  # (n,) paths, or (n, height, width, 3) pixels
    labels: np.ndarray  # (n,) text; or (n, findings) bool
    groups: np.ndarray | None = None
    findings: list[str] | None = None  # where a row has several labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        return Examples(self.images[rows], self.labels[rows], groups, self.findings)

    def apart_from(self, other: "Examples") -> "Examples":
        """Those whose patient has no image in `other`."""
        if self.groups is None or other.groups is None:
            return self
        return self[~np.isin(self.groups, other.groups)]


def read_examples(
    path: Path, training_share: float = 0, findings: list[str] | None = None
) -> tuple[Examples, Examples]:
    """The images to train on, and the held-out ones, which share no patient.

    Data with a split of its own keeps it. Other data gives `training_share` of its patients, or
    else of its images, to training, by a hash: more data moves no image to the other side.
    `findings` are those that count, in a table with several labels a row.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    training: np.ndarray | None
    if (path / "test.bin").is_file():
        examples, training = _read_cifar(path)
    elif (path / "meta").is_file() and (path / "test").is_file():
        raise InputError(
            f"{path} is CIFAR-100's Python version, which is pickled. Download its binary version."
        )
    elif table := label_table(path):
        examples, training = _read_label_table(table, findings)
    else:
        examples, training = _read_folder(path, with_training=training_share > 0)
    if findings and not examples.findings:
        raise InputError(f"{path} has one label a row, so the run takes no `classes`.")
    if training is None:
        names = [f"{file.parent.name}/{file.name}" for file in examples.images]
        keys = names if examples.groups is None else examples.groups
        training = lots("classifier", keys) < training_share
    held_out = examples[~training].apart_from(examples[training])
    if not len(held_out):
        raise InputError(
            f"{path} has no images to calibrate on. Give a folder with a folder of images per "
            "class, or a table with the columns file and label, not all of it for training."
        )
    return examples[training], held_out


def label_table(path: Path) -> Path | None:
    """`path` if it is a file, or else the labels.csv in it."""
    return next((file for file in (path, path / "labels.csv") if file.is_file()), None)


def listed_images(table: Path) -> list[Path]:
    return _read_files(table)[1].tolist()


def _read_files(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The table less its column of files, and those files."""
    table = read_table(path, expect=(*_FILE_COLUMNS, *LABEL_COLUMNS))
    column = require_column(table, *_FILE_COLUMNS)
    paths = locate(file_names(table, [column]), image_folders(path.resolve().parent))
    refuse_cells(table, column, paths == "", "no such file beside the table, or in images/")
    return table.drop(columns=column), np.array(list(map(Path, paths)), dtype=object)


def _read_labels(
    table: pd.DataFrame, findings: list[str] | None
) -> tuple[np.ndarray, list[str] | None]:
    label = find_column(table, *LABEL_COLUMNS)
    if column := label or find_column(table, *LIST_COLUMNS):
        cells = finding_columns.list_cells(table, column)
        if label and not findings and not label_lists.are_lists(cells):
            return filled_texts(table, label), None
        listed = label_lists.listed_names(cells)
        findings = findings or sorted_classes(np.array(listed, dtype=str))
        return finding_columns.read_lists(table, column, findings, listed), findings
    columns = list(table.columns)
    marked = list(finding_columns.marked_findings(columns).values())
    findings = findings or marked or spare_columns(columns)
    if not findings:
        require_column(table, *LABEL_COLUMNS)
    own = finding_columns.label_columns(table, columns, findings)
    remedy = ". Name one column `label`, or list the findings' columns in the run's `classes`"
    return finding_columns.read_flags(table, own, remedy), findings


def _read_label_table(path: Path, findings: list[str] | None) -> tuple[Examples, np.ndarray | None]:
    table, files = _read_files(path)
    labels, findings = _read_labels(table, findings)
    group, split = find_column(table, *GROUP_COLUMNS), find_column(table, "split")
    examples = Examples(files, labels, read_groups(table, group) if group else None, findings)
    if split is None:
        return examples, None
    sides = np.strings.lower(filled_texts(table, split))
    refuse_cells(
        table, split, ~np.isin(sides, _TRAINING + _HELD_OUT), "expected train, val or test"
    )
    return examples, np.isin(sides, _TRAINING)


def _read_folder(path: Path, with_training: bool) -> tuple[Examples, np.ndarray | None]:
    folders = {folder.name.lower(): folder for folder in _subfolders(path)}
    training = next((folders[name] for name in _TRAINING if name in folders), None)
    sides = [folders[name] for name in _HELD_OUT if name in folders]
    if training is None or not sides:  # "train" may be a class, beside "bus" and "car"
        return _examples(list(_by_class(path))), None
    held_out = next((found for side in sides if (found := list(_by_class(side)))), [])
    trained = list(_by_class(training)) if with_training else []
    return _examples(trained + held_out), np.arange(len(trained) + len(held_out)) < len(trained)


def _by_class(path: Path) -> Iterator[tuple[Path, str]]:
    for folder in _subfolders(path):
        for parent, children, names in os.walk(folder, followlinks=True):
            children[:] = sorted(child for child in children if not child.startswith("."))
            for name in sorted(names):
                if Path(name).suffix.lower() in _IMAGE_SUFFIXES and not name.startswith("."):
                    yield Path(parent, name), folder.name


def _subfolders(path: Path) -> list[Path]:
    return sorted(item for item in path.iterdir() if item.is_dir() and item.name[0] != ".")


def _examples(found: list[tuple[Path, str]]) -> Examples:
    files = np.array([file for file, _ in found], dtype=object)
    return Examples(files, np.array([label for _, label in found], dtype=str))


def _read_cifar(path: Path) -> tuple[Examples, np.ndarray]:
    files = [path / "train.bin", path / "test.bin"]
    for file in files:
        if not file.is_file() or file.stat().st_size % _CIFAR_RECORD.itemsize:
            raise InputError(f"{file} is missing or cut off, or is not CIFAR-100's.")
    train, test = (np.fromfile(file, _CIFAR_RECORD) for file in files)
    records = np.concatenate([train, test])
    examples = Examples(records["pixels"].transpose(0, 2, 3, 1), records["fine"].astype(str))
    return examples, np.arange(len(records)) < len(train)


def sorted_classes(labels: np.ndarray) -> list[str]:
    """The distinct labels: by value if they are numbers, or else as torchvision sorts them."""
    names = np.unique(labels).tolist()
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else names


def output_columns(labels: np.ndarray, classes: Sequence[str] | None, n_outputs: int) -> np.ndarray:
    """Each label's output: by the model's own class names, by number, or by WordNet id.

    A model without class names, given as many folders as it has outputs, takes them in order.
    Where class names are numbers, a label is never a position.
    """
    distinct, codes = np.unique(labels, return_inverse=True)
    wanted = [_key(label) for label in distinct]
    numbered = any(key.isdecimal() for key in wanted)
    positions = not any(map(is_number, classes or ()))
    orders = [classes or [], [str(column) for column in range(n_outputs) if positions]]
    if n_outputs == 1000 and all(re.fullmatch(r"n\d{8}", key) for key in wanted):
        from timm.data import ImageNetInfo

        orders.append(ImageNetInfo("imagenet-1k").label_names())
    if not classes and not numbered and len(distinct) == n_outputs:
        orders.append(distinct.tolist())
    for order in orders:
        column = {_key(name): index for index, name in enumerate(order)}
        if all(key in column for key in wanted):
            return np.array([column[key] for key in wanted], dtype=np.intp)[codes]
    numbers = f"numbers from 0 to {n_outputs - 1}, or ImageNet's WordNet ids"
    raise InputError(
        f"The data's {len(distinct)} labels don't match the model's {n_outputs} classes. Use the "
        f"model's class names, {numbers if positions else 'which are numbers but not positions'}; "
        "or train the model on these classes."
    )


def finding_outputs(
    findings: list[str], classes: Sequence[str] | None, n_outputs: int
) -> np.ndarray:
    """Each finding's output. A model without class names takes as many findings in their order."""
    if not classes and len(findings) == n_outputs and not all(map(is_number, findings)):
        return np.arange(n_outputs)
    return output_columns(np.array(findings), classes, n_outputs)


def _key(name: str) -> str:
    name = re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", name.strip())
    return name.casefold().replace("_", " ")
