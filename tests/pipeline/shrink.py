"""Give a new workspace a small one's models: `shrink.py SMALL NEW`."""

import sys
from pathlib import Path

from ruamel.yaml import YAML

# The settings that only say how large the work is.
ALWAYS = {"study": None, "sets": None}
FOR_X_RAYS = {
    "ingest": ["image_size"],
    "holdout": ["training_share", "max_studies"],
    "generate": ["n_samples", "temperature", "top_k", "max_tokens"],
    **dict.fromkeys(["finetune", "embed", "labeler", "nli"]),
}

if __name__ == "__main__":
    small, new = map(Path, sys.argv[1:])
    yaml = YAML()
    given, values = (yaml.load(folder / "params.yaml") for folder in (small, new))
    taken = ALWAYS | (FOR_X_RAYS if values["ingest"]["task"] == "reports" else {})
    for group, keys in taken.items():
        values[group].update({key: given[group][key] for key in keys or given[group]})
    yaml.dump(values, new / "params.yaml")
