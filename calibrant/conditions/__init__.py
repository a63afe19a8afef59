"""The 14 CheXpert conditions, and the classes that a report can give each."""

import numpy as np

# In the order of CheXbert's heads. Tables use other orders: join by name.
CONDITIONS = (
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    "Support Devices",
    "No Finding",
)
PATHOLOGIES = CONDITIONS[:12]

NOT_MENTIONED, POSITIVE, NEGATIVE, UNCERTAIN = range(4)


def reported(labels: np.ndarray) -> np.ndarray:
    """Whether each condition is called present or uncertain."""
    return (labels == POSITIVE) | (labels == UNCERTAIN)
