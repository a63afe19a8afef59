import pandas as pd
import pytest

from calibrant.cohorts.reports.sections import notes_on, read_sections

BANNER = "                                 FINAL REPORT\n"
HISTORY = " INDICATION:  ___F with SECRET cough\n and fever.\n \n COMPARISON:  ___.\n \n"


def target_text(report):
    return read_sections(report).reference


@pytest.mark.parametrize(
    "body",
    [
        " FINDINGS:\n \n Lungs are\n clear.\n \n IMPRESSION:  Normal.\n",
        " Findings: Lungs are clear.\n Conclusion: Normal.",
        " IMPRESSION: Normal.\n FINDINGS: Lungs are clear.",
        " FINDINGS AND IMPRESSION:  Lungs are clear.  Normal.",
        " FINDINGS/IMPRESSION:  Lungs are clear.\n Normal.",
        " CHEST, TWO VIEWS:  Lungs are clear.  Normal.",
        " SINGLE PORTABLE VIEW OF THE CHEST:  Lungs are clear.\n IMPRESSION: Normal.",
        " CHEST, PA AND LATERAL:  2 May\n FINDINGS: Lungs are clear.\n IMPRESSION: Normal.",
        " FINDINGS\n Lungs are clear.\n IMPRESSION\n Normal.",
        " FINDINGS: Lungs are clear. IMPRESSION: Normal. RECOMMENDATION(S): SECRET.",
        " FINDINGS: Lungs are clear.\n IMPRESSION: Normal.\n NOTIFICATION: SECRET was told.",
        " FINDINGS: Lungs are clear.\n CLINICAL HISTORY: SECRET\n IMPRESSION: Normal.",
        " Lungs are\n clear.\n \n Normal.",
        " Lungs are clear.\n \n IMPRESSION: Normal.",
        " TECHNIQUE: None FINDINGS: Lungs are clear. IMPRESSION: Normal.",
        " HISTORY: Cough\n and fever FINDINGS: Lungs are clear. Normal.",
        " Clinical findings: SECRET\n Findings: Lungs are clear.\n Impression: Normal.",
        " FINDINGS: Lungs are clear.\r\n IMPRESSION: Normal.\r\n",
    ],
)
@pytest.mark.parametrize(
    "opening",
    ["", " WET READ: ___ 5:10 PM\n IMPRESSION: SECRET\n"],
)
def test_the_target_is_findings_then_impression(opening, body):
    assert target_text(opening + BANNER + HISTORY + body) == "Lungs are clear. Normal."


@pytest.mark.parametrize(
    "body",
    [
        "",
        " FINDINGS:\n \n IMPRESSION:  ___.",
        " EXAMINATION:  CHEST (PA AND LAT)",
        " REASON FOR CHEST RADIOGRAPH:  SECRET",
        " HISTORY: Cough. CXR: SECRET",
        " CHEST PAIN:  SECRET",
        " HISTORY: Cough.\n \n Rule out SECRET.",
    ],
)
def test_history_never_stands_in_for_findings(body):
    assert target_text(BANNER + "CHEST X-RAY\n" + HISTORY + body) == ""


@pytest.mark.parametrize(
    "text",
    [
        "LUNGS: Clear. HEART: Normal.",
        "Compared with the last study there are two changes: a tube and a line.",
        "The findings are these: edema.",
    ],
)
def test_labels_inside_a_section_stay(text):
    assert target_text(f"FINDINGS:\n{text}") == text


def test_a_header_after_words_on_the_same_line_still_ends_the_section():
    assert target_text("FINDINGS: Clear. No effusion HISTORY: Cough") == "Clear. No effusion"


def test_text_under_no_header_counts():
    assert target_text("Clear.") == "Clear."
    assert target_text("Clear.\nIMPRESSION: Normal.") == "Clear. Normal."


def test_real_findings_lose_no_word(shared):
    findings = pd.read_csv(shared / "openi/labels.csv")["findings"]
    changed = [text for text in findings if target_text(text) != " ".join(text.split())]
    assert len(changed) <= len(findings) / 200


@pytest.mark.parametrize(
    "label",
    [
        *("Patient position", "Medical devices", "Exam quality", "MEDICAL DEVICES", "Comment"),
        *("Study limitations", "Clinical correlation", "Compared to May", "Time course"),
    ],
)
@pytest.mark.parametrize("opening", ["FINDINGS:\n", "HISTORY: Cough.\nFINDINGS:\n", ""])
def test_a_subheading_loses_nothing(opening, label):
    text = f"{label}: Supine.\nPleura: Right pneumothorax."
    assert target_text(opening + text) == " ".join(text.split())


@pytest.mark.parametrize(
    ("report", "reference"),
    [
        (
            "FINDINGS: Clear.|IMPRESSION:|Compared to May:|New effusion.",
            "Clear. Compared to May: New effusion.",
        ),
        ("FINDINGS: Normal.|DIAGNOSIS: Pneumothorax.", "Normal. DIAGNOSIS: Pneumothorax."),
        ("DIAGNOSIS: Pneumonia.|FINDINGS: Clear.", "Clear."),
        ("HISTORY: Cough.|Result: Effusion.|Conclusion: As above.", "Effusion. As above."),
        ("HISTORY: Cough.|Reading: Effusion.", "Reading: Effusion."),
        ("HISTORY: Cough. Lungs: Edema. IMPRESSION: As above.", "Lungs: Edema. As above."),
        ("HISTORY: Cough.|Smoker: yes.||Known edema.|FINDINGS: Clear.", "Clear."),
        ("HISTORY: Cough.||Known edema.||COMPARISON: None.||Clear.", "Known edema. Clear."),
        ("HISTORY: Fever.||Edema.||IMPRESSION: Above.||Workstation ID: 1", "Edema. Above."),
        ("INDICATION: Fever.||New effusion.||COMPARISON: None.", "New effusion."),
        ("FINDINGS: Clear.|ADDENDUM:|Dictated by Roe on 1/2/2024|A mass.", "Clear. A mass."),
        ("FINDINGS: Clear.|ADDENDUM:|Reason: second read.|A mass.", "Clear. A mass."),
        ("FINDINGS:|Technique: AP.|History: Trauma.|A mass.", "A mass."),
        ("IMPRESSION:|- Edema. Recommendation: CT.|- A mass.", "- Edema. - A mass."),
        ("FINDINGS: Clear.|Electronically signed by|A. Roe, M.D.|Radiology Dept", "Clear."),
        ("HISTORY: Cough.|Lungs: A mass.|Result: abnormal", "Lungs: A mass. abnormal"),
        ("INDICATION: Fever. PA AND LATERAL CHEST: A mass. IMPRESSION: Same.", "A mass. Same."),
        ("HISTORY: Cough. ASSESSMENT: A mass.", "ASSESSMENT: A mass."),
        ("FINDINGS: Clear.|Clinical impression: A mass.", "Clear. Clinical impression: A mass."),
        ("FINDINGS: Clear.|Age - indeterminate fracture.", "Clear. Age - indeterminate fracture."),
        ("Patient: A. Roe|MRN: 123|IMPRESSION: Normal.", "Normal."),
        ("FINDINGS: Clear.|ADDENDUM: On review, a mass.", "Clear. On review, a mass."),
        ("FINDINGS: Clear.|Signed by A. Roe|*** ADDENDUM ***|A mass.", "Clear. A mass."),
        ("FINDINGS: Clear.|Signed by A. Roe|Addendum 1.2.2024 A mass.", "Clear. 1.2.2024 A mass."),
        ("FINAL ADDENDUM|FINDINGS: A mass.|FINAL REPORT|IMPRESSION: Clear.", "Clear. A mass."),
        ("COMPARISON: None.||Clear.|ADDENDUM:|FINDINGS: A mass.", "Clear. A mass."),
        ("Comparison: There is a new mass. No edema.", "There is a new mass. No edema."),
        ("COMPARISON: Outside CT from last spring.||Question edema.", "Question edema."),
        ("FINDINGS: Clear.|Clinical note: A mass.", "Clear. Clinical note: A mass."),
        ("HISTORY-Rule out edema.|FINDINGS-Clear.", "Clear."),
        ("65 year old with edema.|COMPARISON: None||Clear.", "Clear."),
        ("Patient ID: 5|Age: 60|IMPRESSION: Clear.", "Clear."),
        ("HISTORY:|Heart failure||Clear.", "Clear."),
        ("Reason for visit: Cough.||Clear.", "Clear."),
        ("Comparison with prior|shows edema.", "Comparison with prior shows edema."),
        ("FINDINGS: A mass.|FINAL REPORT", "A mass."),
        ("INDICATION: Fever.||COMPARISON: None.||New right effusion.", "New right effusion."),
        ("INDICATION: Fever.||New effusion.||No edema.", "New effusion. No edema."),
        ("COMPARISON: None.|New effusion.|IMPRESSION: As above.", "New effusion. As above."),
        ("FINDINGS:|Comparison: None.|Pneumothorax.", "Pneumothorax."),
        ("FINDINGS: Clear.|Comparison: New effusion.", "Clear. New effusion."),
        ("Clear.|Comparison: New effusion.", "Clear. New effusion."),
        ("Pneumothorax.|COMPARISON: None.|HISTORY: Cough.", "Pneumothorax."),
        ("IMPRESSION:|1. Mass. Recommendation: CT.|2. Edema.", "1. Mass. 2. Edema."),
        ("CHEST, TWO VIEWS: A mass.|FINDINGS: Heart normal.", "A mass. Heart normal."),
        ("General Hospital|Name: A. Roe|MRN: 1|Referred by: B. Doe|FINDINGS: Clear.", "Clear."),
        ("History - Rule out edema.|Findings - Clear.", "Clear."),
        ("History \u2013 Rule out edema. Findings \u2014 Clear.", "Clear."),
        ("**History:** Rule out edema.|## Findings|Clear.", "Clear."),
        ("FINDINGS: Clear.|Electronically signed by A. Roe, MD on 1/2/24 10:30", "Clear."),
        ("Clear. This report was electronically signed by Dr. Roe.", "Clear."),
        ("FINDINGS: Tube ~3 cm up, nodule <5 mm.", "Tube ~3 cm up, nodule <5 mm."),
    ],
)
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "<br>", "<br/>\n", "\\.br\\", "~"])
def test_only_what_is_known_to_hold_no_findings_is_dropped(report, reference, line_break):
    assert target_text(report.replace("|", line_break)) == reference


@pytest.mark.parametrize(
    "report",
    [
        "<p><b>History</b> - Rule out edema.</p><p><b>Findings</b> -&nbsp;Clear.</p>",
        "<html><style>p {}</style><h2>History</h2><p>Edema.</p><h2>Findings</h2><p>Clear.</p>",
        "<table><tr><td>History</td><td>Edema.</td><tr><td>Findings</td><td>Clear.</td></table>",
        "MSH|^~\\&|\rPID|||7||Roe\rOBX|1|TX|R||History: Edema.||F\rOBX|2|TX|R||Findings: Clear.",
    ],
)
def test_markup_is_no_part_of_the_reference(report):
    assert target_text(report) == "Clear."


def test_what_is_dropped_is_counted_by_kind():
    report = "HISTORY: Cough.\nINDICATION: Fever.\nTECHNIQUE:\nFINDINGS: Clear.\nSigned by Roe"
    assert notes_on(read_sections(report).dropped) == {
        "reports whose reference omits the history or indication": 1,
        "reports whose reference omits the signature": 1,
    }
    assert not read_sections("Lungs: Clear.\nIMPRESSION: Normal.").dropped
