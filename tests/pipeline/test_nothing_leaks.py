"""The cohort's every id, report and file name holds a marker. It must turn up only in its data."""

import base64
import re
from pathlib import Path

from .driver import MARKER


def shareable_bytes(workspace):
    """Git's whole history, logs, Prefect's home, metrics, plots, reports and the run cache."""
    yield "git", workspace.git("log", "--all", "--patch", "--text").encode()
    yield "output", Path(workspace.env["TRANSCRIPT"]).read_bytes()
    folders = ["data/.prefect", "data/.schedule", "data/metrics", "data/plots", "data/report"]
    for folder in [*folders, ".dvc/tmp", ".dvc/cache/runs"]:
        for file in filter(Path.is_file, (workspace / folder).rglob("*")):
            yield file, file.read_bytes()
            if file.suffix == ".html":
                for figure in re.findall(r'base64,([^"]+)"', file.read_text()):
                    yield file, base64.b64decode(figure)


def assert_no_leak(workspace):
    assert [where for where, found in shareable_bytes(workspace) if MARKER.encode() in found] == []
    assert Path(workspace.env["CONNECTIONS"]).read_text() == ""


def test_no_marker_leaves_the_data_even_when_stages_fail(finished, manifest, tmp_path):
    from calibrant.io.artifacts import read_parquet

    assert (
        read_parquet(finished / "data/select/decisions.parquet")["study_id"]
        .str.contains(MARKER)
        .all()
    )

    task = finished.use_own_package(tmp_path / "edited") / "tasks/select.py"
    task.write_text(
        task.read_text() + "\n\ndef run(params):\n    import pandas\n"
        "    float(pandas.read_parquet('data/holdout/rest.parquet')['report'][0])\n"
    )
    assert "ValueError. Its message is withheld" in finished.run("reports", fails=True).text

    header, *rows = manifest.read_text().splitlines()
    bad = {
        "date.csv": [re.sub(r"\d{4}-\d\d-\d\d", MARKER, rows[0]), *rows[1:]],
        "ragged.csv": [f"{rows[0]},{MARKER},{MARKER}", *rows[1:]],
        "quote.csv": [*rows, f'"{MARKER}'],
    }
    for name, lines in bad.items():
        (tmp_path / name).write_text("\n".join([header, *lines]))
        finished.calibrant("init", ".", "--cohort", tmp_path / name, fails=True)

    finished.commit()
    assert_no_leak(finished)
