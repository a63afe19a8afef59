"""A release's validation document, for a compliance officer. All of it is aggregates."""

import datetime

from calibrant.report.page import Page, blind_spots
from calibrant.report.validation import description
from calibrant.report.validation.results import Results


def validation_page(results: Results, day: datetime.date) -> Page:
    release, facts, overall = results.release, results.facts, results.overall
    page = Page(f"Validation of release {release.name}")
    answer = [*results.answer(), *filter(None, [release.caveat()])]
    if facts.generated:
        answer.append("The data are generated, so nothing here is evidence about real use.")
    unseen = blind_spots(release.annotator, facts.undetected)
    if release.settings.has_verdicts:
        overlooked = "The promise rests on people's verdicts. What they overlook counts as right."
        tested = release.settings.by_readers and overall
        unseen = f"{overlooked} {unseen}" if tested else overlooked
    page.opening(answer, day.isoformat(), unseen, results.contradicts or bool(release.caveat()))
    description.promise(page, release, facts)
    results.show(page)
    description.data(page, release, facts, (overall.studies, results.patients) if overall else None)
    description.models(page, release, facts)
    description.assumptions(page, release, facts)
    return page
