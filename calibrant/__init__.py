"""Which of a model's outputs you can trust, with a guarantee."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calibrant.alignment.features import uncertainty_features
    from calibrant.alignment.selector import Selector, select_drafts
    from calibrant.cohorts.read import read_cohort
    from calibrant.conformal.selection.bh import select
    from calibrant.conformal.selection.certify import certify_threshold
    from calibrant.conformal.sets.estimator import PredictionSets
    from calibrant.models.vit_gpt2.generator import ReportGenerator

__all__ = [
    "PredictionSets",
    "ReportGenerator",
    "Selector",
    "certify_threshold",
    "read_cohort",
    "select",
    "select_drafts",
    "uncertainty_features",
]

# Loaded on first use, so that a user of one name doesn't wait for the imports of another.
_MODULES = {
    "PredictionSets": "conformal.sets.estimator",
    "ReportGenerator": "models.vit_gpt2.generator",
    "Selector": "alignment.selector",
    "certify_threshold": "conformal.selection.certify",
    "read_cohort": "cohorts.read",
    "select": "conformal.selection.bh",
    "select_drafts": "alignment.selector",
    "uncertainty_features": "alignment.features",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
    return getattr(import_module(f"calibrant.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
