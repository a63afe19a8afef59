from pathlib import Path

import pytest

import calibrant
from calibrant.errors import InputError
from calibrant.tasks.settings.file import read_yaml, validate


@pytest.mark.parametrize(("group", "key"), [("generate", "samples"), ("finetune", "generator")])
@pytest.mark.parametrize("answer", [{"trained_patients": "seen.csv"}, {"no_patient_seen": True}])
def test_a_model_trained_elsewhere_needs_its_patients(group, key, answer):
    values = read_yaml(Path(calibrant.__file__).parent / "templates/demo.yaml")
    values[group][key] = "own"
    message = rf"{group}\.{key} .*holdout\.trained_patients.*holdout\.no_patient_seen"
    with pytest.raises(InputError, match=message):
        validate(values)
    values["holdout"].update(answer)
    validate(values)
