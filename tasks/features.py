"""Choose each study's draft, and compute its features from the samples alone."""

from contextlib import ExitStack

import pyarrow as pa

from calibrant import kinds
from calibrant.alignment.drafts import Drafting
from calibrant.alignment.gates import Phrasing
from calibrant.annotators import ANNOTATORS, CHEST
from calibrant.criteria.findings import Findings
from calibrant.criteria.rouge_l import RougeL
from calibrant.io.artifacts import parquet_writer, read_parquet, write_json
from calibrant.tasks import outputs
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    drafting = _drafting(params)
    write_json(drafting.to_json(), outputs.DRAFTING)
    with ExitStack() as stack:
        writer = None
        for ids, samples in outputs.sample_batches(drafting.annotator):
            drafts = drafting.describe(samples)
            drafts.insert(0, "study_id", ids)
            table = pa.Table.from_pandas(drafts, preserve_index=False)
            writer = writer or stack.enter_context(parquet_writer(outputs.FEATURES, table.schema))
            writer.write_table(table)


def _drafting(params: Params) -> Drafting:
    """A team's own verdicts are about the first sample, and don't rest on the labeler's reading."""
    settings, criterion = params.features, kinds.build("calibrant.criteria", params.criterion_spec)
    annotator = ANNOTATORS["none"] if params.answers else CHEST
    if criterion.needs == "verdict":
        # People judge only the draft, so samples and the fixed normal draft still need a rule.
        criterion = RougeL() if params.answers else Findings()
    if outputs.GIVEN_VERDICTS.exists():
        return Drafting("first", settings.max_repetition, criterion, annotator=annotator)
    reports = read_parquet(outputs.TRAINING, ["report"])["report"].tolist()
    phrasing = Phrasing.fit(reports if settings.bar_word_salad and not params.answers else [])
    return Drafting(
        settings.draft, settings.max_repetition, criterion, phrasing, annotator=annotator
    )
