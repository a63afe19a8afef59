"""Match a data set's labels to a classifier's outputs."""

import re
from collections.abc import Sequence

import numpy as np

from calibrant.conformal.sets.classes import is_number
from calibrant.errors import InputError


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


def _key(name: str) -> str:
    name = re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", name.strip())
    return name.casefold().replace("_", " ")
