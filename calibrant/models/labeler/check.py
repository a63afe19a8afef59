"""Plain sentences that a labeler must read correctly before a guarantee may rest on it.

Nothing built in trains on them. Passing shows that a labeler isn't broken, not that it is good.
"""

from collections.abc import Callable, Collection

import numpy as np

from calibrant.conditions import CONDITIONS, PATHOLOGIES, reported
from calibrant.errors import InputError

NORMAL = (
    "Heart size within normal limits.",
    "The heart size and mediastinal contours are within normal limits.",
    "The heart is normal in size.",
    "The cardiomediastinal silhouette is within normal limits.",
    "Heart size and pulmonary vascularity appear within normal limits.",
    "Both lungs are clear.",
    "No acute cardiopulmonary abnormality.",
    "Heart size is normal and the lungs are clear.",
)
# For each condition: two texts that state it, and one that denies it.
STATED_AND_DENIED = {
    "Enlarged Cardiomediastinum": (
        "The mediastinum is widened.",
        "There is widening of the mediastinum.",
        "The mediastinum is not widened.",
    ),
    "Cardiomegaly": (
        "There is moderate cardiomegaly.",
        "The heart is mildly enlarged. No pneumothorax is seen.",
        "There is no cardiomegaly.",
    ),
    "Lung Opacity": (
        "There is a patchy opacity in the left lower lobe.",
        "Right basilar airspace opacity.",
        "There is no focal airspace opacity.",
    ),
    "Lung Lesion": (
        "There is a nodule in the left upper lobe.",
        "A right lung nodule is present.",
        "No pulmonary nodule is seen.",
    ),
    "Edema": (
        "There is mild pulmonary edema.",
        "Moderate interstitial edema is present.",
        "There is no pulmonary edema.",
    ),
    "Consolidation": (
        "There is consolidation in the right lower lobe.",
        "Left lower lobe consolidation is present.",
        "There is no focal consolidation.",
    ),
    "Pneumonia": (
        "Right lower lobe pneumonia.",
        "There is pneumonia in the left lung.",
        "No evidence of pneumonia.",
    ),
    "Atelectasis": (
        "There is atelectasis at the left base.",
        "Mild bibasilar atelectasis.",
        "No atelectasis is seen.",
    ),
    "Pneumothorax": (
        "There is a large right pneumothorax.",
        "Small left apical pneumothorax. The heart is normal in size.",
        "There is no pneumothorax.",
    ),
    "Pleural Effusion": (
        "There is a small left pleural effusion.",
        "Moderate right pleural effusion. There is no pneumothorax.",
        "No pleural effusion is seen.",
    ),
    "Pleural Other": (
        "There is right apical pleural thickening.",
        "Left pleural thickening is present.",
        "There is no pleural thickening.",
    ),
    "Fracture": (
        "There is a left rib fracture.",
        "Acute fracture of the right clavicle.",
        "No rib fracture is seen.",
    ),
    "Support Devices": (
        "A left pacemaker is in place.",
        "There is a right central venous catheter.",
        "There is no pacemaker.",
    ),
}
# What a table may fairly mark as well, where a text states the condition.
_IMPLIED = {
    "Cardiomegaly": {"Enlarged Cardiomediastinum"},
    "Lung Lesion": {"Lung Opacity"},
    "Edema": {"Lung Opacity"},
    "Consolidation": {"Lung Opacity", "Pneumonia"},
    "Pneumonia": {"Lung Opacity", "Consolidation"},
    "Atelectasis": {"Lung Opacity"},
}
TEXTS = (*NORMAL, *(text for texts in STATED_AND_DENIED.values() for text in texts))
_REMEDY = (
    "No guarantee can rest on it. Set labeler.weights to chexbert; or train it on more or cleaner "
    "labels, for more labeler.epochs, or from a pretrained labeler.base; or judge the drafts "
    "yourself, in an `aligned` column of generate.samples."
)

Read = Callable[[list[str]], np.ndarray]  # from texts to classes (texts, conditions)


def misreadings(read: Read, unlearned: Collection[str]) -> dict[str, list[str]]:
    """The texts in which each taught condition is missed or invented, where there are any."""
    taught = [name for name in STATED_AND_DENIED if name not in unlearned]
    cases = [(text, "") for text in NORMAL]
    for name in taught:
        *stated, denied = STATED_AND_DENIED[name]
        cases += [*((text, name) for text in stated), (denied, "")]
    present = reported(read([text for text, _ in cases]))
    wrong = {
        name: [
            text
            for (text, stated), found in zip(cases, present[:, CONDITIONS.index(name)], strict=True)
            if found != (name == stated) and name not in _IMPLIED.get(stated, ())
        ]
        for name in taught
    }
    return {name: texts for name, texts in wrong.items() if texts}


def check_reading(read: Read, unlearned: Collection[str]) -> None:
    """Raise an `InputError` unless every taught condition is read correctly."""
    if set(PATHOLOGIES) <= set(unlearned):
        raise InputError(f"The labeler had too few examples to learn any pathology. {_REMEDY}")
    if wrong := misreadings(read, unlearned):
        name, texts = next(iter(wrong.items()))
        raise InputError(
            f"The labeler misreads plain sentences for {', '.join(wrong)}: for one, it gets "
            f'{name} wrong in the built-in "{texts[0]}" {_REMEDY}'
        )
