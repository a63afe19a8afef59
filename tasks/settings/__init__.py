"""The schema of params.yaml. A stage depends on a part only if that supplies defaults."""

from typing import Any, Self

from pydantic import model_validator

from calibrant import kinds, prompts
from calibrant.tasks.settings import cohorts, generator, selection, text
from calibrant.tasks.settings.base import ComputeSettings, Group, Seed
from calibrant.tasks.settings.sets import SetsSettings


class Params(Group):
    """All of params.yaml."""

    seed: Seed
    compute: ComputeSettings
    demo: cohorts.DemoSettings
    ingest: cohorts.IngestSettings
    holdout: cohorts.HoldoutSettings
    finetune: generator.FinetuneSettings
    generate: generator.GenerateSettings
    embed: generator.EmbedSettings
    labeler: text.LabelerSettings
    nli: text.NliSettings
    criterion: selection.CriterionSettings
    features: selection.FeaturesSettings
    judge: selection.JudgeSettings
    split: selection.SplitSettings
    fit: selection.FitSettings
    select: selection.SelectSettings
    study: selection.StudySettings
    sets: SetsSettings

    @model_validator(mode="after")
    def _fit_for_answers(self) -> Self:
        faults = {
            "the findings criterion is about X-rays: set criterion.rule to rouge_l, exact_match "
            "or verdicts": self.criterion_spec.get("kind") == "findings",
            "no model answers the questions: set generate.model or generate.samples": not (
                self.generate.model or self.generate.samples
            ),
            "answers have no findings: set select.strata to null": self.select.strata,
        }
        if self.answers and (fault := next(filter(faults.get, faults), None)):
            raise ValueError(f"ingest.task is answers, but {fault}")
        return self

    @model_validator(mode="after")
    def _know_whom_the_model_saw(self) -> Self:
        known = self.holdout.trained_patients or self.holdout.no_patient_seen
        if (setting := self.outside_generator) and not known:
            raise ValueError(
                f"{setting} is from a model trained elsewhere, and calibrating on patients that it "
                "saw voids the guarantee. Set holdout.trained_patients to a table of them, or "
                "holdout.no_patient_seen to true if it can have seen none of this cohort's"
            )
        return self

    @model_validator(mode="after")
    def _kinds_exist(self) -> Self:
        if self.generate.model and self.generate.samples:
            raise ValueError("generate.model and generate.samples each name a generator: keep one")
        if self.generate.model and self.generate.model.get("kind") == "table":
            raise ValueError("generate.model can't be a table: give its path in generate.samples")
        for key, package, spec in (
            ("generate.model", "calibrant.generators", self.generate.model),
            ("criterion.rule", "calibrant.criteria", self.criterion.rule),
        ):
            try:
                _ = spec is None or kinds.build(package, spec)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        return self

    @model_validator(mode="after")
    def _prompt_hides_the_reference(self) -> Self:
        _ = self.prompt_columns
        return self

    @property
    def answers(self) -> bool:
        return self.ingest.task == "answers"

    @property
    def outside_generator(self) -> str | None:
        """The setting that names a generator which was trained elsewhere, if any does."""
        given = {
            "generate.samples": self.generate.samples,
            "generate.model": self.generate.model,
            "finetune.generator": self.finetune.generator,
        }
        return next((key for key, value in given.items() if value), None)

    @property
    def generator_spec(self) -> kinds.Spec:
        if self.generate.samples:
            return {"kind": "table"}
        fine_tuned = {"kind": "vit_gpt2", "weights": "data/finetune"}
        return self.generate.model or fine_tuned

    @property
    def prompt_columns(self) -> list[str]:
        return prompts.columns(self.generator_spec.get("prompt", ""))

    @property
    def image_encoder(self) -> str | None:
        """None where no feature looks at images, or a ViT-GPT2's own encoder does."""
        sees = self.ingest.task == "reports" and "image" in self.fit.features
        return self.embed.encoder if sees and self.generator_spec["kind"] != "vit_gpt2" else None

    @property
    def criterion_spec(self) -> kinds.Spec:
        findings = {"kind": "findings", **self.criterion.model_dump(exclude={"rule"})}
        return self.criterion.rule or findings

    @property
    def sampling(self) -> dict[str, Any]:
        return self.generate.model_dump(exclude={"samples", "model"}) | {"seed": self.seed}

    @property
    def nli_model(self) -> str | None:
        """None where NLI is switched off, or no feature uses it."""
        return self.nli.model if "uncertainty" in self.fit.features else None
