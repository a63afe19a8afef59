"""The audit in words, as a table and as a page. All of it is aggregates."""

from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.live.release import ALL, Release


def sentences(months: pd.DataFrame) -> list[str]:
    passed = months[months["passed"] & ~months["total"]]
    drafts, lacking, errors = passed[["drafts", "without_report", "misaligned"]].sum()
    if not drafts:
        return ["No draft has passed yet."]
    said = [f"Passed drafts: {drafts:,}, of which {lacking:,} have no report yet."]
    if drafts > lacking:
        share = errors / (drafts - lacking)
        said.append(f"Misaligned: {errors:,} of the {drafts - lacking:,} reported, or {share:.1%}.")
    if lacking:
        said.append(
            "A hand-picked subset proves nothing: with the missing reports, the error could be "
            f"anywhere from {errors / drafts:.1%} to {(errors + lacking) / drafts:.1%}."
        )
    return said


def month_table(months: pd.DataFrame) -> pd.DataFrame:
    """Drafts that were *held* had the score to pass, but a shift or a breach held them back."""
    known = months["error"].notna()
    kind = np.where(months["passed"], "passed", "held")
    stratum = months["stratum"].replace(ALL, "").mask(months["total"], "in all strata")
    table = {
        "Month": months["month"],
        "Release": months["release"],
        "Studies": months["studies"],
        "Drafts": (kind + " " + stratum).str.strip(),
        "Number": months["drafts"],
        "No report": months["without_report"],
        "Misaligned": months["misaligned"],
        "Error": _percent(months["error"]),
        "95% interval": (_percent(months["low"]) + " to " + _percent(months["high"])).where(
            known, ""
        ),
        "At worst": _percent(months["worst"]),
    }
    return pd.DataFrame(table)


def save_page(months: pd.DataFrame, release: Release, holds: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    from calibrant.report.page import Page

    page, alpha, say = Page("Audit"), release.settings.alpha, release.worded
    page.summary(*map(say, [*holds, *sentences(months)]))
    known = months.dropna(subset="error")
    if len(known):
        figure = Figure(figsize=(9.6, 3.6), layout="constrained")
        axes, names = figure.subplots(), sorted(months["month"].unique())
        # Rows of one month stand side by side.
        places = known["month"].map(names.index) + 0.12 * known.groupby("month").cumcount()
        for passed, label, colour in [(True, "passed", "#0072b2"), (False, "held", "#d55e00")]:
            if len(some := known[known["passed"] == passed]):
                spread = [some["error"] - some["low"], some["high"] - some["error"]]
                at = places[some.index]
                axes.errorbar(at, some["error"], spread, fmt="o", color=colour, label=label)
        axes.axhline(alpha, color="black", linewidth=0.8, linestyle="--", label="alpha")
        step = -(-len(names) // 12)
        axes.set_xticks(range(0, len(names), step), names[::step])
        axes.set(ylabel="share misaligned", ylim=(0, None), xlim=(-0.5, len(names) - 0.5))
        axes.legend(frameon=False, ncols=3)
        page.figure(figure, say("The error among drafts with a report, with 95% intervals."))
    page.table(
        month_table(months).rename(columns=say),
        say(
            "By the month of the study. Held drafts had the score to pass, but a shift or a breach "
            "held them back. Intervals allow for repeat patients. At worst, every missing report "
            "is an error."
        ),
    )
    page.save(path)


def _percent(shares: pd.Series) -> pd.Series:
    return shares.map(lambda share: "" if pd.isna(share) else f"{share:.1%}").astype("str")
