"""What a release is: its promise, data, models and assumptions."""

import json
import re
from typing import Any

import pandas as pd

from calibrant.io.hashes import content_key, hash_file
from calibrant.live.release import (
    ALL,
    ENCODER,
    GATE,
    GENERATOR,
    LABELER,
    NLI,
    RECORD,
    SCORER,
    Release,
)
from calibrant.live.validation.disclosure import FEWEST
from calibrant.live.validation.trial import Facts
from calibrant.report.page import Page
from calibrant.wording import percent

FEW, WITHHELD = f"fewer than {FEWEST}", "withheld"
_ROLES = {
    "models": "Set aside to train the models",
    "tuning": "Tuning the score",
    "training": "Training the score",
    "calibration": "Calibration",
    "test": "Test",
    "unused": "Not used",
}
_RECALIBRATED = re.compile(r"(\S+), recalibrated on (\d{4})\S* to (\d{4})")
_PARTS = {NLI: "Entailment model", ENCODER: "Image encoder"}
_WEIGHTS = (".safetensors", ".bin")


def recalibrated_from(release: Release) -> str | None:
    return found[1] if (found := _RECALIBRATED.match(release.origin)) else None


def unlearned(release: Release) -> list[str]:
    return release.settings.undetected or _labeler(release).get("unlearned", [])


def promise(page: Page, release: Release, facts: Facts) -> None:
    say, settings = release.worded, release.settings
    page.heading("Promise and criterion")
    page.text(
        say(
            "A model writes a draft for each study, and the release scores it. A draft passes if "
            "its score reaches a threshold. That was set on drafts whose verdicts were "
            "known, which is called calibration. Every other draft goes to review by a person."
        )
    )
    page.text(release.promise())
    rule = say("A draft is aligned if ") + f"{release.criterion}."
    if settings.by_readers:
        rule = say(
            "For the promise, a draft is aligned if readers say so. They judged a sample drawn at "
            "random, in which a draft that was skipped counts as misaligned."
        )
        if "test" in facts.roles:
            rule += f" In the test, it is aligned if {release.scorer.drafting.criterion}."
    if release.annotator.columns and "labeler" in rule:
        rule += " The labeler is a model that reads the conditions from a text."
        if facts.references_by_people:
            rule += " Where the cohort has labels for a reference, those take its place."
    page.text(rule)
    if release.ruling_out:
        page.text(
            "The release also lists, for each study, the findings that can't be ruled out. "
            f"{release.ruling_out.promise()} This second promise is by the references' labels. "
            "It was calibrated on all patients whom no model trained on, or on those of a "
            "recalibration, and the results below don't test it."
        )
    rows = {
        "Alpha, the largest error promised": f"{settings.alpha:g}",
        "Delta, the chance that the promise fails": f"{settings.delta:g}",
        **(
            {"Share of delta spent on this sample of verdicts": percent(settings.share_of_delta)}
            if settings.share_of_delta < 1
            else {}
        ),
        **{
            "Threshold" + f" for {stratum} drafts" * (stratum != ALL): f"{threshold:.6g}"
            for stratum, threshold in release.thresholds.items()
        },
        say("Studies of one patient that can pass"): str(release.most_studies),
        say("Samples for each draft"): str(settings.n_samples),
        "Precision of the networks": settings.precision,
    }
    page.table(pd.DataFrame(rows.items(), columns=["Setting", "Value"]))


def data(page: Page, release: Release, facts: Facts, tested: tuple[int, int] | None) -> None:
    """Each number is given once and no total is, or small ones could be worked out."""
    say, patients = release.worded, release.calibration["patient"]
    page.heading("Data")
    roles = facts.roles | {"calibration": (len(patients), patients.nunique())}
    roles |= {"test": tested} if tested else {}
    if found := _RECALIBRATED.match(release.origin):
        page.text(
            say(
                f"This release has the models of release {found[1]}, and was recalibrated on "
                f"audited studies from {_years(found[2], found[3])}. Any that lacked a "
                f"{release.criterion.needs} counted as misaligned."
            )
        )
    if facts.roles:
        span = f"are from {_years(*facts.years)}" if facts.years else "have no dates"
        page.text(
            say(f"The cohort's studies {span}. They were divided by patient.")
            + f" Its fingerprint is {facts.cohort}." * bool(facts.cohort)
        )
    else:
        page.text("Nothing else about its cohort was kept with this release.")
    rows = [
        (use, *(f"{count:,}" if roles[role][1] >= FEWEST else WITHHELD for count in roles[role]))
        for role, use in _ROLES.items()
        if role in roles
    ]
    page.table(pd.DataFrame(rows, columns=["Use", say("Studies"), say("Patients")]))
    if facts.left_out:
        reasons = [(why, f"{n:,}" if n >= FEWEST else FEW) for why, n in facts.left_out.items()]
        page.table(pd.DataFrame(reasons, columns=["Left out of the cohort", say("Studies")]))
    elif facts.roles:
        page.text(say("No study was left out when the cohort was read."))


def models(page: Page, release: Release, facts: Facts) -> None:
    page.heading("Models and software")
    labeler, files = _labeler(release), release.files
    chexbert = labeler.get("weights") == "chexbert"
    parts = {
        GENERATOR: _generator(release),
        ENCODER: release.has_encoder and "Shows the score each image.",
        LABELER: labeler and ("CheXbert." if chexbert else "Trained on this cohort's labels."),
        NLI: release.has_nli and "Tells whether the samples contradict each other.",
        "score": f"Estimates alignment. Predictor: {release.scorer.predictor.name}.",
        "image gate": GATE in files and "Bars images unlike those that it was fitted on.",
    }
    rows = [
        (_PARTS.get(part, part.capitalize()), f"{what} {facts.sources.get(part, '')}")
        for part, what in parts.items()
        if what
    ]
    page.table(pd.DataFrame(rows, columns=["Part", "What it is"]))
    if not facts.roles:
        page.text("The models' hub commits were not kept with this release. Their hashes follow.")
    hashes = {name: files[name] for name in files if name.endswith(_WEIGHTS) or name == SCORER}
    if chexbert:
        hashes["CheXbert's checkpoint"] = labeler["sha256"]
    hashes[RECORD] = hash_file(release.folder / RECORD)
    page.table(
        pd.DataFrame(hashes.items(), columns=["File", "SHA-256"]),
        f"{RECORD} holds the hash of every other file of the release, and the release's name ends "
        f"with the start of its own. The release is in format {release.format}.",
    )
    versions = ", ".join(f"{name} {number}" for name, number in release.versions.items())
    page.text(f"It was made with {versions}.")


def assumptions(page: Page, release: Release, facts: Facts) -> None:
    page.heading("Assumptions and limits")
    changes = "scanner, site, population or style of reporting"
    points = [
        "New patients are like those of calibration, as if drawn at random from one population. "
        f"Another {'subject or audience' if release.takes_questions else changes} voids the "
        "promise. This document doesn't cover live use, which calibrant's audit checks.",
        "The promise is about the share of errors among many passed drafts. It says nothing of "
        "any one draft, nor of how harmful an error is.",
        "The references and verdicts are taken to be right, and each patient to have one id.",
        "The settings were chosen before the results were seen. Keeping the best of many tries "
        "makes both the promise and the test too hopeful.",
        "The models stay as they are. Before use, calibrant checks the release's files, and that "
        "its models still give what they gave at calibration.",
    ]
    if facts.trained_elsewhere:
        points.append(
            "The generator was trained elsewhere, and has seen no patient of calibration or test. "
            "Calibrant can't check that. It relies on the team's "
            + ("list of those it saw." if facts.trained_elsewhere == "listed" else "word.")
        )
    if release.takes_samples:
        points.append("New samples come from the same model and settings. That can't be checked.")
    if not release.takes_questions:
        points.append("Calibrant is research software, and not a medical device.")
    page.points([release.worded(point) for point in points])


def _generator(release: Release) -> str:
    """Only what is listed here: an address, a prompt or another option may hold a secret."""
    if release.takes_samples:
        return "The team's own model, whose samples come in a table."
    spec = release.settings.generator or {"kind": "vit_gpt2"}
    names = {"vit_gpt2": "ViT-GPT2", "chat": "A chat model"}
    said = f"{names.get(spec['kind'], spec['kind'])}."
    if spec["kind"] == "endpoint":
        revision = f", revision {_without_path(spec['revision'])}" if spec.get("revision") else ""
        said = f"The model {_without_path(spec['model'])}{revision}, behind an endpoint."
    if spec.get("prompt"):
        prompt = content_key(spec["prompt"], spec.get("system") or "").hex()
        said += f" Its prompt has the fingerprint {prompt}."
    sampling = release.settings.sampling or {}
    keys = ("temperature", "top_k", "max_tokens", "seed")
    drawn = ", ".join(f"{key} {sampling[key]}" for key in keys if sampling.get(key) is not None)
    return f"{said} Sampling: {drawn}." if drawn else said


def _without_path(name: object) -> str:
    """A server often calls a model by its folder."""
    if re.fullmatch(r"\w[\w.-]*/[\w.:-]+", str(name)):
        return str(name)
    return re.split(r"[/\\]", str(name).rstrip("/\\"))[-1]


def _labeler(release: Release) -> dict[str, Any]:
    path = release.folder / LABELER / "labeler.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _years(first: object, last: object) -> str:
    return str(first) if first == last else f"{first} to {last}"
