"""Settings of the selection stages."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from calibrant.tasks.settings.base import Group, Share, Spec

Family = Literal["uncertainty", "likelihood", "labels", "conditions", "image"]


class CriterionSettings(Group):
    rule: Spec | None
    min_agreement: Annotated[int, Field(ge=0, le=14)]
    miss_no_pathology: bool
    invent_no_pathology: bool


class FeaturesSettings(Group):
    draft: Literal["first", "consensus"]
    max_repetition: Annotated[float, Field(gt=0, le=1)]
    bar_word_salad: bool


class JudgeSettings(Group):
    readers: bool
    sampled_at_random: bool


class SplitSettings(Group):
    test: Share
    tuning: Annotated[float, Field(ge=0, lt=1)]
    training: Share

    @model_validator(mode="after")
    def _some_calibrate(self) -> Self:
        if self.tuning + self.training > 0.99:
            raise ValueError("tuning and training must leave a share for calibration")
        return self


class FitSettings(Group):
    predictor: Literal["auto", "logistic", "forest", "xgboost"]
    learn_from: Annotated[int, Field(ge=0)]
    features: Annotated[list[Family], Field(min_length=1)]


class SelectSettings(Group):
    alpha: Share
    delta: Share
    strata: Literal["finding"] | None
    break_ties: bool
    rule_out_alpha: Share | None


class StudySettings(Group):
    labelled: Annotated[list[Annotated[int, Field(ge=10)]], Field(min_length=1, max_length=20)]
    test: Annotated[int, Field(ge=1)]
    splits: Annotated[int, Field(ge=1, le=10_000)]
    alphas: Annotated[list[Share], Field(min_length=1, max_length=100)]
