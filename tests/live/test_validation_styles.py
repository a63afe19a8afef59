"""What all pages share: the opening, and styles for paper and for narrow windows."""

import datetime
import os

import pandas as pd
import pytest

from calibrant.annotators import ANNOTATORS, CHEST
from calibrant.report.page import Page, blind_spots


def test_an_alarm_and_wide_tables_survive_paper_and_a_narrow_window(fits, tmp_path):
    page = Page("Wide")
    unseen = blind_spots(CHEST, ["Fracture"])
    page.opening(["Broken <b>.", "Recalibrate."], "2027-01-04", unseen, alarm=True)
    for width in (4, 12, 30):
        page.table(pd.DataFrame({f"Misaligned {n}": ["10.5% to 12.5%"] for n in range(width)}))
    page.table(pd.DataFrame({"Model": ["labeler"], "Hash": ["f" * 200]}), "A caption")
    page.save(tmp_path / "page.html")

    shown = fits(tmp_path / "page.html")
    assert shown.get_by_role("alert").inner_text().split("\n\n") == [
        *("ACTION NEEDED", "Broken <b>.", "Recalibrate.", "As of 2027-01-04.", unseen)
    ]
    assert "severity" in unseen and unseen.endswith("Fracture.")
    assert "labeler" not in blind_spots(ANNOTATORS["none"])


def test_an_undated_page_shows_its_files_date_and_commands_as_code(open_page, tmp_path):
    page, file = Page("Undated"), tmp_path / "page.html"
    page.opening(["Run `calibrant audit <b>`, as `site` says."], None, "")
    page.save(file)
    os.utime(file, (0, datetime.datetime(2021, 3, 4, 12).timestamp()))

    shown = open_page(file)
    assert shown.locator(".date").inner_text().startswith("This file was saved on 2021-03-04.")
    assert shown.locator("code").all_inner_texts() == ["calibrant audit <b>"]
    assert "as `site` says" in shown.locator(".summary").inner_text()


def test_the_check_notices_what_is_cut_off(fits, tmp_path):
    wide = "<p style='width: {}px; text-align: right'>last column</p>"
    scrolling = f"<div style='overflow-x: auto'>{wide.format(900)}</div>"
    for html, where in [(scrolling, "on A4"), (wide.format(500), "in a narrow window")]:
        (tmp_path / "page.html").write_text(f"<!doctype html>{html}")
        with pytest.raises(AssertionError, match=f"cut off {where}"):
            fits(tmp_path / "page.html")
