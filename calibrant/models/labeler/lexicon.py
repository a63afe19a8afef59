"""How reports word each condition: the parts from which teaching sentences are composed.

In a phrase, `(a|b|)` stands for one of its options.
"""

from typing import NamedTuple


class Wording(NamedTuple):
    stem: str  # a pattern that most sentences stating the condition match
    names: tuple[str, ...]  # noun phrases, which can be stated, doubted or denied
    stated: tuple[str, ...] = ()  # whole sentences that state it
    denied: tuple[str, ...] = ()  # and that rule it out


_GRADE = "(mild|moderate|severe|minimal|stable|new|||)"
_SIZE = "(small|large|moderate|tiny|trace|new|stable|||)"
_SIDE = "(left|right|left-sided|right-sided|bilateral|)"
_ZONE = (
    "(left lower lobe|right lower lobe|left upper lobe|right upper lobe|right middle lobe|lingular"
    "|left basilar|right basilar|bibasilar|perihilar|left lung|right lung|||||)"
)
_WHERE = "(in|at|within) the (left|right) (base|lung|lung base|apex|upper lobe|lower lobe|midlung)"
_HOW = "(mildly|moderately|markedly|slightly|again|||)"
_HEART = "(the heart|heart size|the heart size|the cardiac silhouette|heart|cardiac size)"
_MEDIASTINUM = "(the mediastinum|the upper mediastinum|the mediastinal contour|mediastinum)"
_NORMAL = "(normal|within normal limits|unremarkable)"

LEXICON = {
    "Enlarged Cardiomediastinum": Wording(
        "mediastin",
        (
            f"{_GRADE} mediastinal (widening|enlargement|prominence)",
            "(widened|prominent|enlarged|wide) (upper|superior||) mediastinum",
            "(widening|prominence|enlargement) of the (upper|superior||) mediastinum",
        ),
        (f"{_MEDIASTINUM} (is|appears|remains) {_HOW} (widened|prominent|enlarged|wide)",),
        (f"{_MEDIASTINUM} (is|appears) (not widened|not enlarged|normal|within normal limits)",),
    ),
    "Cardiomegaly": Wording(
        "cardiomegaly|enlarge|borderline|(heart|cardiac).*(large|increased)",
        (
            f"{_GRADE} cardiomegaly",
            "(borderline|marked|mild|) cardiomegaly",
            f"{_GRADE} (cardiac enlargement|enlargement of the heart)",
            "(mildly|borderline|) enlarged (heart|cardiac silhouette)",
        ),
        (f"{_HEART} (is|appears|remains|) {_HOW} (enlarged|enlarged|large)",),
        (f"{_HEART} (is|appears) (not enlarged|normal|of normal size|within normal limits)",),
    ),
    "Lung Opacity": Wording(
        "opaci|infiltrat|air ?space",
        (
            f"(patchy|streaky|focal|hazy|) {_ZONE} (airspace|) (opacity|opacities)",
            f"(patchy|focal|) {_ZONE} (infiltrate|infiltrates|airspace disease)",
            f"(patchy|streaky|focal|) (opacity|opacities|infiltrate|airspace disease) {_WHERE}",
        ),
    ),
    "Lung Lesion": Wording(
        "nodul|mass|lesion",
        (
            f"(small|large|8 mm|2 cm|||) {_ZONE} (pulmonary||) (nodule|nodule|nodules|mass)",
            f"(small|large|5 mm|||) (nodule|mass) {_WHERE}",
        ),
    ),
    "Edema": Wording(
        "edema|congest|vascular|engorg",
        (
            f"{_GRADE} (pulmonary|interstitial|pulmonary interstitial|alveolar|) edema",
            f"{_GRADE} (pulmonary|central|) (vascular congestion|edema)",
        ),
    ),
    "Consolidation": Wording(
        "consolidat",
        (f"(focal|dense|patchy||) {_ZONE} consolidation", f"(focal|dense|) consolidation {_WHERE}"),
    ),
    "Pneumonia": Wording(
        "pneumonia|infect",
        (f"(multifocal|acute|early|||) {_ZONE} pneumonia", f"pneumonia {_WHERE}"),
    ),
    "Atelectasis": Wording(
        "atelecta|collapse",
        (
            f"{_GRADE} {_ZONE} (subsegmental|linear|||) atelectasis",
            f"{_GRADE} (atelectasis|atelectasis|atelectatic change) {_WHERE}",
        ),
    ),
    "Pneumothorax": Wording(
        "pneumothora",
        (
            f"{_SIZE} {_SIDE} (apical|tension|basilar||||) pneumothorax",
            f"{_SIZE} (pneumothorax|pneumothorax|hydropneumothorax) (on the left|on the right||)",
        ),
    ),
    "Pleural Effusion": Wording(
        "effusion|pleural fluid",
        (
            f"{_SIZE} {_SIDE} (pleural|pleural|) (effusion|effusion|effusions)",
            f"{_SIZE} (pleural effusion|effusion|pleural fluid) (on the left|on the right||)",
        ),
    ),
    "Pleural Other": Wording(
        "thicken|pleural (scar|plaque)|fibrothorax",
        (f"{_GRADE} {_SIDE} (apical|biapical|lateral||) pleural thickening",),
    ),
    "Fracture": Wording(
        "fracture",
        (
            f"(acute|old|healed|displaced||) {_SIDE} (rib|clavicle|humeral|) (fracture|fractures)",
            "(acute|old|displaced|) fracture of the (left|right) (clavicle|humerus|sixth rib)",
        ),
    ),
    "Support Devices": Wording(
        "pace|catheter|tube|picc|line\\b|device|port\\b|lead|icd|prosthe|valve|stimulator|stent",
        (
            f"{_SIDE} (pacemaker|pacemaker|defibrillator|chest tube|PICC) (in place||)",
            f"{_SIDE} (central venous|jugular|subclavian|dialysis) (catheter|catheter|line)",
            "(endotracheal|nasogastric|feeding|tracheostomy) tube (in place|)",
        ),
        (f"(a|the) {_SIDE} (pacemaker|catheter|PICC) (is|remains) in (place|position)",),
    ),
}

# {} is a condition's name.
STATING = (
    "{}",
    "{}",
    "there is (a|) {}",
    "(a|) {} (is|are) (present|seen|noted|identified|unchanged)",
    "(persistent|increased|unchanged|worsening|findings of|the film shows) {}",
    "(there has been|) (interval|) (development of|increase in|appearance of|decrease in) {}",
    "(there is|||) no (significant|interval||) change in (the|) {}",
)
DOUBTING = (
    "(possible|probable|questionable|suspected|there may be|findings may represent) {}",
    "(cannot|can not|difficult to) (exclude|rule out) {}",
    "{} (is not excluded|cannot be excluded|is suspected)",
)
DENYING = (
    "no {}",
    "no {}",
    "there is no {}",
    "there (is|is|are) no {}",
    "no {} (is|are|) (seen|identified|present|noted)",
    "(no evidence of|no definite|no visible|negative for|without|lungs are clear of) {}",
    "(resolved|interval resolution of) {}",
    "{} (is not seen|is not identified|is absent|has resolved|is no longer seen)",
)
DENYING_SEVERAL = ("(no|there is no|no evidence of|the lungs are clear without) {}",)
# {} is a statement, which stays true whatever else its sentence says.
ASIDES = (
    "{} (measuring|of about|approximately) (1.5 cm|3 cm|4 mm|12 mm)",
    "{} (best|only|also|again) (seen|visible|demonstrated) on the (lateral|frontal) (view|film)",
    "{}, (unchanged|improved|decreased|increased|not changed) (from|since) the prior (study|exam)",
    "{}, otherwise (the lungs are clear|clear lungs|unremarkable|no acute abnormality)",
    "{} (without|with no) acute (abnormality|disease|findings)",
    f"(lungs are clear|the bones are {_NORMAL}|no acute disease) (except for|apart from|,) {{}}",
    "(1.|2.|3.|compared with the prior study,|as before,|however,|in the interval) {}",
)
UNREMARKABLE = (
    f"(the|) (lungs|bony structures|soft tissues|hila|pulmonary vessels) are {_NORMAL}",
    "(the|both|) lungs (are|appear|remain) (clear|well expanded|clear and expanded)",
    "no (acute|active) (cardiopulmonary|pulmonary|bony|) (abnormality|disease|process|findings)",
)
NORMAL_HEART = (
    f"{_HEART} and (the|) (lungs|mediastinal contours|vascularity) (are|appear) {_NORMAL}",
    f"{_HEART} (is|appears) {_NORMAL} (in size|in contour|in size and shape|and lungs are clear)",
    "normal heart size (and clear lungs|and contour|)",
)
