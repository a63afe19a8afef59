import re
from pathlib import Path


def test_the_python_examples_run():
    page = (Path(__file__).parents[2] / "docs/own-model.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        names = {}
        exec(example, names)
        assert names["result"].selected.any()


def test_the_services_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/selector.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    assert names["audit"].error < 0.1
