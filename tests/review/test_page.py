"""The page in Chromium, by keyboard alone. Every verdict here is simulated."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from calibrant import conditions, read_cohort
from calibrant.live import verdicts
from calibrant.live.verdicts import AUDIT, CALIBRATION, PICKED
from calibrant.review import Case

from .served import SECRET, ListPile, desk_of, rows_of, serving

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>Bold</b> &amp; </p><script>1</script>"
MIDDLE_ROW = """() => {
  const film = document.getElementById("film");
  return [...film.getContext("2d").getImageData(0, film.height / 2, film.width, 1).data];
}"""
TWO_FRAMES = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Keyboard:
    def __init__(self, page):
        self.page, self.faults = page, []
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.page.wait_for_selector("#desk:not([aria-busy=true])", state="attached")

    def fill(self, field, text, then="Enter"):
        self.page.wait_for_selector(f"#{field}:focus")
        self.page.keyboard.type(text)
        self.press(then)

    def text(self, name):
        return self.page.inner_text(f"#{name}")

    def greys(self):
        self.page.evaluate(TWO_FRAMES)
        return self.page.evaluate(MIDDLE_ROW)[::4]

    def grey_after(self, *keys):
        self.press(*keys)
        row = self.greys()
        return row[len(row) // 2]


def test_a_reader_needs_only_the_keyboard(tmp_path, open_page):
    ramp = np.tile(np.arange(1200, dtype=np.uint16) * 50, (900, 1))
    Image.fromarray(ramp).save(tmp_path / "deep.png")
    samples = ["Small left effusion. A nodule.", "There is no pleural effusion.", MARKUP]
    notes, draft = {"score": "0.123"}, f"Heart size is normal. No effusion. {MARKUP}"
    cases = [
        Case("first", "1", draft, samples, tmp_path / "deep.png", notes=notes),
        Case("gone", "1", "Clear lungs.", [], None, bytes(range(256))),
        Case(MARKUP, "1", "Paris", ["Lyon", "It is Paris."], inputs={"question": "Capital?"}),
    ]
    desk = desk_of(tmp_path / "journal", ListPile(AUDIT, cases[:2]), ListPile(PICKED, cases))
    with serving(desk) as (address, guard):
        page = open_page(f"{address}#{guard.ticket}")
        keys = Keyboard(page)
        keys.fill("name", "simulated")
        assert page.url == address
        assert page.text_content("#draft") == draft and page.title() == "Review"
        assert page.locator("main img, main script, #draft b").count() == 0
        assert page.locator("mark").all_inner_texts() == ["No effusion."]
        assert "1 of 3" in keys.text("disputes") and "nodule" in keys.text("omitted")
        assert "0.123" not in page.content() and "skip counts as misaligned" in keys.text("verdict")

        assert "1200 × 900" in keys.text("readout")  # noqa: RUF001
        middle = keys.grey_after()
        assert abs(middle - 128) <= 1
        assert keys.grey_after("]") > middle > keys.grey_after("[", "[")
        right, zoomed = (
            keys.grey_after("0", "ArrowRight"),
            keys.grey_after("0", *"+++", "ArrowRight"),
        )
        assert right > zoomed > middle
        assert keys.grey_after("i") == 255 - zoomed
        # A window so narrow that 8 bits would hold two or three greys still shows a gradient.
        keys.press("0", "1")
        page.keyboard.type("." * 35)
        assert len(set(keys.greys())) >= 8

        keys.press("n")
        assert keys.text("study") == "first" and "in order" in keys.text("status")
        keys.press("c")
        keys.fill("correction", "a mass", then="Escape")
        keys.press("m")
        assert keys.text("study") == "gone" and "can't be shown" in keys.text("notice")
        keys.press("b")
        assert "misaligned" in keys.text("said") and page.input_value("#correction") == "a mass"
        keys.press("a", "s")
        assert keys.text("count") == "2 of 2 done" and "Nothing waits" in keys.text("empty")

        keys.press("p")
        assert "0.123" in keys.text("notes")
        keys.press("n", "b", "n")
        assert keys.text("study") == "gone"
        keys.press("/")
        keys.fill("wanted", MARKUP)
        assert keys.text("study") == MARKUP and "Capital?" in keys.text("inputs")
        assert page.is_hidden("#viewer") and "Lyon" in keys.text("disputes")
        keys.press("u")
        keys.fill("name", "simulated too")
        keys.press("?")
        assert page.is_visible("#keys")
        keys.press("m", "Escape", "e", "Escape", "a")
        page.reload()
        page.wait_for_selector("#case:visible")
        assert keys.text("who") == "simulated too" and not keys.faults
    keys.press("m")
    assert keys.text("status").startswith("Not saved") and keys.text("study") == "gone"

    said = rows_of(tmp_path / "journal").query("verdict != 'dealt'")
    assert said[["job", "study_id", "verdict", "correction", "reader"]].values.tolist() == [
        [AUDIT, "first", "misaligned", "a mass", "simulated"],
        [AUDIT, "first", "aligned", "a mass", "simulated"],
        [AUDIT, "gone", "skipped", "", "simulated"],
        [PICKED, "first", "aligned", draft, "simulated too"],
    ]


@pytest.mark.slow
def test_two_readers_on_2000_studies_of_open_i(shared, tmp_path, open_page):
    """Drafts are other studies' reports, and aligned where the collection codes both alike."""
    studies = read_cohort(shared / "openi_cohort").query("labelled == 1").head(2000)
    coded = conditions.reported(studies[list(conditions.CONDITIONS)].to_numpy())
    ids, reports, images = (studies[name].tolist() for name in ("study_id", "report", "image"))
    others = np.random.default_rng(0).integers(2000, size=(2000, 10))
    aligned = dict(zip(ids, (coded == coded[others[:, 0]]).all(axis=1), strict=True))
    texts = [[reports[other] for other in row] for row in others]
    texts[0][0] += f" {MARKUP}"
    cases = [
        Case(study, "", draft, samples, Path(image))
        for study, (draft, *samples), image in zip(ids, texts, images, strict=True)
    ]
    piles = ListPile(CALIBRATION, cases[:100]), ListPile(PICKED, cases)
    with serving(desk_of(tmp_path / "journal", *piles)) as (address, _):
        readers = [Keyboard(open_page(address)) for _ in range(2)]
        for keys, name in zip(readers, ["simulated", "simulated too"], strict=True):
            keys.fill("secret", SECRET)
            keys.fill("name", name)
        assert readers[0].page.text_content("#draft") == cases[0].draft
        for keys in readers * 50:
            keys.press("a" if aligned[keys.text("study")] else "m")
        assert keys.text("count") == "100 of 100 done"
        keys.press("/")
        keys.fill("wanted", ids[-1])
        assert keys.text("study") == ids[-1] and keys.text("count") == "0 of 2,000 done"
        assert "256 × 256" in keys.text("readout")  # noqa: RUF001
        assert not readers[0].faults + readers[1].faults
    found = verdicts.outcomes(rows_of(tmp_path / "journal"), CALIBRATION)
    assert found["study_id"].tolist() == ids[:100] and found["answered"].all()
    assert found["aligned"].tolist() == [aligned[study] for study in ids[:100]]
