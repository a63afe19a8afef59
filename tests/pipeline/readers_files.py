"""Generated files, of the kinds that the manual takes its reader to have."""

import datetime
import json
import shutil
import tarfile
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
from PIL import Image

from calibrant import read_cohort
from calibrant.cohorts.demo.population import Population
from calibrant.cohorts.demo.write import write_demo
from calibrant.conditions import POSITIVE, UNCERTAIN

_MESH = {
    "Cardiomegaly": "Cardiomegaly",
    "Lung Opacity": "Opacity/lung",
    "Lung Lesion": "Nodule/lung",
    "Edema": "Pulmonary Edema",
    "Consolidation": "Consolidation/lung",
    "Atelectasis": "Pulmonary Atelectasis",
    "Pneumothorax": "Pneumothorax",
    "Pleural Effusion": "Pleural Effusion",
    "Support Devices": "Implanted Medical Device",
}


def arrays():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(5, size=500), rng.random(500)
    return {
        "logits": rng.normal(size=(500, 5)) + 2 * np.eye(5)[labels],
        "labels": labels,
        "new_logits": rng.normal(size=(9, 5)),
        "scores": scores,
        "aligned": rng.random(500) < scores,
        "patients": rng.integers(300, size=500),
        "new_scores": rng.random(9),
    }


def write_arrays(folder):
    given = arrays()
    labelled = {"score": given["scores"], "aligned": given["aligned"], "patient": given["patients"]}
    pd.DataFrame(labelled).to_csv(folder / "labelled.csv", index=False)
    candidates = {"score": given["new_scores"], "patient": range(1000, 1009)}
    pd.DataFrame(candidates).to_csv(folder / "candidates.csv", index=False)
    np.savez(folder / "labelled.npz", logits=given["logits"], labels=given["labels"])
    np.savez(folder / "new.npz", logits=given["new_logits"])


def write_questions(folder):
    """Sums, with the answers of a model that is sure of about two thirds of them."""
    rng, rows = np.random.default_rng(0), []
    for number in range(400):
        knows = rng.random(5) < rng.choice([0.3, 0.99, 0.99])
        samples = [str(number + 7 if right else rng.integers(1000)) for right in knows]
        question = {"id": number, "question": f"What is {number} + 7?"}
        rows.append(question | {"samples": samples, "references": [str(number + 7)]})
    for name, part, without in [
        ("questions", rows[:300], None),
        ("new-questions", rows[300:], "references"),
        ("references", rows[300:], "samples"),
    ]:
        kept = ({key: value for key, value in row.items() if key != without} for row in part)
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in kept))


def write_new_studies(folder, scratch):
    """`inbox/`, and their later `reports/`."""
    write_demo(scratch, Population(60, seed=1, start=datetime.date(2026, 4, 1), days=30))
    studies = read_cohort(scratch)
    for name in ("inbox", "reports"):
        (folder / name).mkdir()
    names = studies["study_id"] + ".jpg"
    for name, image in zip(names, studies["image"], strict=True):
        shutil.copy(image, folder / "inbox" / name)
    listed = studies.assign(image=names)[["study_id", "patient_id", "date", "image"]]
    listed.to_csv(folder / "inbox/manifest.csv", index=False)
    studies[["study_id", "report"]].to_csv(folder / "reports/april.csv", index=False)


def write_openi(folder, studies):
    """The three files of the download, with a frontal and a lateral image for each study."""
    views = ["uid,filename,projection"]
    scratch = folder / "unpacked"
    (scratch / "ecgen-radiology").mkdir(parents=True)
    for uid, study in enumerate(studies.to_dict("records"), 1):
        try:
            picture = Image.open(study["image"]).convert("L")
        except OSError:  # The demo has a few that are cut off.
            continue
        terms = [term for name, term in _MESH.items() if study[name] in (POSITIVE, UNCERTAIN)]
        coding = "".join(f"<major>{term}</major>" for term in terms or ["normal"])
        images = ""
        for number, view, turn in [(1001, "Frontal", 0), (2001, "Lateral", 90)]:
            name = f"{uid}_IM-{uid:04}-{number}"
            picture.rotate(turn).save(scratch / f"CXR{name}.png")
            views.append(f"{uid},{name}.dcm.png,{view}")
            images += f'<parentImage id="CXR{name}"/>'
        text = f'<AbstractText Label="FINDINGS">{escape(study["report"])}</AbstractText>'
        xml = f"<eCitation><Abstract>{text}</Abstract><MeSH>{coding}</MeSH>{images}</eCitation>"
        (scratch / f"ecgen-radiology/{uid}.xml").write_text(xml)
    for archive, pattern in [("reports", "ecgen-radiology"), ("png", "*.png")]:
        with tarfile.open(folder / f"NLMCXR_{archive}.tgz", "w:gz", compresslevel=1) as packed:
            for file in sorted(scratch.glob(pattern)):
                packed.add(file, file.name)
    shutil.rmtree(scratch)
    (folder / "indiana_projections.csv").write_text("\n".join(views) + "\n")
