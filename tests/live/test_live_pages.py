from calibrant.live import scoring
from calibrant.workspace import live

MARKUP = '<img src=//x onerror="document.title=1"><script>document.title=2</script> {{ 7*7 }} &lt;'


def test_pages_in_a_browser(
    workspace, calibrant, clinic, decisions, open_page, fits, tmp_path, monkeypatch
):
    assess = scoring.Models.assess

    def with_markup(models, studies):
        assessed = assess(models, studies)
        texts = assessed["texts"].map(lambda texts: [text + MARKUP for text in texts])
        return assessed.assign(texts=texts, draft=assessed["draft"] + MARKUP)

    monkeypatch.setattr(scoring.Models, "assess", with_markup)
    studies = clinic.studies(40)
    studies.loc[0, ["study_id", "patient_id"]] = "<b>7", '"><i>'
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    table = decisions()
    page = fits(live.LEDGER.latest("triage") / "decisions.html")

    assert page.title() == "Triage" and page.locator("script, i, .draft :not(mark)").count() == 0
    opening = page.locator(".summary").inner_text()
    assert opening.startswith(f"{sum(table['decision'] == 'pass')} of 40 studies pass")
    assert all(said in opening for said in ("calibrant review", "As of 20", "can't see"))
    marked = page.locator(".draft mark")
    assert 0 < page.locator(".draft", has=page.locator("mark")).count() < 40
    assert marked.first.get_attribute("title").endswith("of 2 other samples")
    shown = page.locator(".not-ruled-out").all_text_contents()
    for finding in ("Cardiomegaly", "Pleural Effusion"):
        listed = sum(finding in text or "No finding is ruled out" in text for text in shown)
        assert listed == table["not_ruled_out"].str.contains(finding).sum()
    assert sorted(page.locator(".draft").all_text_contents()) == sorted(table["draft"])
    assert page.locator(".about", has_text='Study <b>7 · patient "><i>').count() == 1
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert widths == [32] * 40
    dissent = page.locator(".dissent li").all_text_contents()
    assert dissent and all(
        MARKUP in text and ("adds" in text or "omits" in text) for text in dissent
    )
    for decision in ("Review", "Pass"):
        page.get_by_label(decision, exact=True).check()
        assert page.locator("article:visible").count() == sum(table["decision"] == decision.lower())

    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv")
    calibrant("audit", tmp_path / "reports.csv")
    page = open_page(live.AUDIT_PAGE)
    assert page.locator("table").last.locator("td").first.text_content() == "2026-01"
    assert page.evaluate("document.images[0].naturalWidth") > 0
