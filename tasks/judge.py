"""Judge each draft by its reference, and likewise one fixed normal draft."""

from calibrant.criteria import NO_REFERENCES, Texts
from calibrant.criteria.verdicts import Verdicts
from calibrant.errors import InputError
from calibrant.io.artifacts import write_parquet
from calibrant.tasks import outputs
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    drafting = outputs.read_drafting()
    annotator, rule = drafting.annotator, drafting.criterion
    ids, drafts = outputs.read_drafts(annotator)
    references = outputs.read_references(ids, annotator)
    criterion = rule if references.verdicts is None else Verdicts()
    if criterion.needs == "report" and (references.texts == "").any():
        raise InputError(NO_REFERENCES)
    normal = Texts.normal(annotator.normal, len(ids))
    verdicts = ids.to_frame().assign(
        patient_id=outputs.by_study(outputs.REST, ids, "patient_id")["patient_id"],
        aligned=criterion.aligned(drafts, references),
        normal_aligned=rule.aligned(normal, references) if annotator.columns else False,
        **dict(zip(annotator.columns, references.labels.T, strict=True)),
    )
    write_parquet(verdicts, outputs.VERDICTS)
