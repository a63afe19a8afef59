"""Write prediction sets as .npz or as a table."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from calibrant.classification.label_lists import SEPARATOR
from calibrant.conformal.sets.metrics import set_sizes
from calibrant.errors import InputError
from calibrant.io.atomic import replacing

if TYPE_CHECKING:
    import pandas as pd


def check_output(path: Path) -> None:
    if path.suffix.lower() != ".npz":
        from calibrant.io.tables.write import output_format  # .npz files don't wait for pandas

        output_format(path)


def write_sets(
    sets: np.ndarray, classes: list[str], others: "pd.DataFrame | None", path: Path, wide: bool
) -> None:
    """`others` are columns to carry over into a table, such as ids."""
    if path.suffix.lower() == ".npz":
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, sets=sets, classes=classes)
        return
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    from calibrant.io.tables.write import write_table

    sizes = set_sizes(sets).astype(np.int64)
    if wide:
        added = pd.DataFrame(sets.view(np.int8), columns=[f"in_{name}" for name in classes])
    elif any(SEPARATOR in name for name in classes):
        raise InputError(f"A class name holds {SEPARATOR}, which separates classes: use --wide.")
    else:
        members = pa.array(classes).take(np.flatnonzero(sets) % len(classes))
        lists = pa.LargeListArray.from_arrays(np.concatenate([[0], sizes.cumsum()]), members)
        added = pd.DataFrame({"set": pc.binary_join(lists, SEPARATOR).to_pandas()})
    added["set_size"] = sizes
    if others is not None:
        if clash := others.columns.intersection(added.columns).tolist():
            raise InputError(f"The new rows already have a column named {clash[0]!r}: rename it.")
        added = pd.concat([others.reset_index(drop=True), added], axis=1)
    write_table(added, path)
