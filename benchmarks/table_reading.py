"""Read and write a generated table of ids, scores and verdicts, beside pandas.

python benchmarks/table_reading.py [--rows 1000000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.io.tables.columns import flags, numbers
from calibrant.io.tables.read import read_table
from calibrant.io.tables.write import write_table


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def read(path):
    table = read_table(path, ["score"])
    return numbers(table, ["score"]), flags(table, "aligned")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"{n:08d}" for n in range(rows)], "score": rng.random(rows)})
    table["aligned"] = rng.integers(2, size=rows)
    ids = {"id": str}  # or pandas reads 007 as 7
    with tempfile.TemporaryDirectory() as folder:
        path, book = Path(folder, "table.csv"), Path(folder, "table.xlsx")
        write_table(table[: rows // 20], book)
        results = {
            "write CSV": (
                seconds(write_table, table, path),
                seconds(table.to_csv, path, index=False),
            ),
            "read CSV": (seconds(read, path), seconds(pd.read_csv, path, dtype=ids)),
            "read xlsx, a 20th": (
                seconds(read, book),
                seconds(pd.read_excel, book, dtype=ids, engine="calamine"),
            ),
        }
    print(f"{f'{rows:,} rows':<20}{'calibrant':>10}{'pandas':>10}")
    for what, (ours, theirs) in results.items():
        print(f"{what:<20}{ours:8.2f} s{theirs:8.2f} s")


if __name__ == "__main__":
    main()
