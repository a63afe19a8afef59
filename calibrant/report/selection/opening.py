"""What the selection report says first, for a reader who knows none of its terms."""

from calibrant.report.page import blind_spots
from calibrant.report.selection.results import Results
from calibrant.wording import percent


def answer(results: Results) -> list[str]:
    result, certificate = results.metrics["select"], results.certificate
    judge = "people's verdicts" if results.by_people else results.rule
    if not any(bar is not None for bar in certificate["thresholds"].values()):
        sentences = [
            "No draft can be passed yet: a release of this run would send every one to a person.",
            f"The {results.metrics['fit']['studies']['calibration']:,} drafts that calibrate it, "
            f"judged by {judge}, can't show that at most {percent(results.alpha)} of those passed "
            "would be wrong. That takes more of them, a better model, or a higher alpha.",
        ]
    else:
        share = result["certified"]["passed"] / max(result["candidates"], 1)
        amount = f"about {100 * share:.0f} of every 100" if result["candidates"] else "some"
        apart = ", among normal and abnormal ones alike" if results.by_finding else ""
        sentences = [
            f"A release of this run would pass {amount} drafts, and send the rest to a person.",
            f"With probability {percent(1 - certificate['delta'])}, at most "
            f"{percent(results.alpha)} of those that it passes are wrong{apart}, as judged by "
            f"{judge}, if new patients are like these.",
        ]
    if results.generated:
        sentences.append("The cohort is generated, so nothing here is evidence about real use.")
    if results.metrics["judge"].get("waiting"):
        sentences.append(results.verdicts()[-1])
    return [results.worded(sentence) for sentence in sentences]


def date(results: Results) -> str | None:
    """From the data and never the clock, so that a page restored from the cache stays true."""
    if day := results.metrics["judge"].get("newest_verdict"):
        return f"{day}, the day of the newest verdict"
    if results.months:
        first, last = results.months
        return results.worded(f"{last}, the month of the newest study (the oldest is of {first})")
    return None


def unseen(results: Results) -> str:
    said = blind_spots(results.annotator, results.metrics["label"].get("undetected", []))
    if not results.by_people:
        return said
    people = "The guarantee rests on people's verdicts, and can't see what they overlook."
    if results.sampled and results.measured:
        return f"{people} The errors counted below are by {results.rule}. {said}"
    return people


def words(results: Results) -> list[str]:
    written = "reply" if results.answers else "report"
    sentences = [
        f"A draft is the {written} that the model wrote for a study.",
        f"A draft is aligned, which here means right, if {results.meaning}.",
        "A draft has passed if it may be used without a person's review. Alpha is the share of "
        "passed drafts that may be misaligned.",
        "A gate bars a draft whatever its score, for being empty, cut off, looping or jumbled.",
        "The threshold is the score that a draft must reach to pass. One is found if the "
        "calibration studies show that it keeps to alpha.",
    ]
    return [results.worded(sentence) for sentence in sentences]
