"""What a PDF holds outside its pages' own content."""

import pytest

from files import HELVETICA, one_page_pdf, pdf, stream
from pages import keeps_its_plain_key, pages, planned, same
from skimrank import Limits, SkimrankError
from skimrank_engine.documents.plan import searchable_text
from skimrank_engine.documents.source import read_source

APPEARANCE = stream("BT /F 12 Tf 2 5 Td (Ada Lovelace) Tj ET", f"/Subtype /Form /BBox [0 0 200 20] {HELVETICA}")
PARENT = "<< /FT /Tx /T (name) /V (Ada Lovelace) >>"
FIELD = "/FT /Tx /V (Ada Lovelace) /DA (/Helv 12 Tf 0 g)"
FORM = "/AcroForm << /Fields [7 0 R] >>"
EMPTY_FORM = "/AcroForm << /Fields [] >>"
WAIT = "BT /F 12 Tf 20 100 Td (Please wait... Get Adobe Reader.) Tj ET"


def widget(entries, bottom=100):
    return f"<< /Type /Annot /Subtype /Widget /F 4 /Rect [10 {bottom} 210 {bottom + 20}] {entries} >>"


def with_annotations(*annotations, catalogue=""):
    return one_page_pdf(annotations=annotations, catalogue=catalogue, objects=[APPEARANCE, PARENT])


def has_text(document):
    return (pages(document)[0] < 128).sum() > 3000


@pytest.mark.parametrize("catalogue", ["", EMPTY_FORM], ids=["no form", "another form"])
@pytest.mark.parametrize(
    "entries",
    [f"{FIELD} /T (a) /AP << /N 5 0 R >>", f"{FIELD} /T (a)", FIELD, "/AP << /N 5 0 R >>", "/Parent 6 0 R"],
    ids=["whole", "no appearance", "no name", "only an appearance", "only a parent"],
)
def test_a_value_outside_the_form_is_drawn(entries, catalogue):
    document = with_annotations(widget(entries), catalogue=catalogue)
    assert has_text(document)
    assert catalogue or not keeps_its_plain_key(document)


def test_a_whole_form_keeps_its_key_and_a_hidden_field_stays_hidden():
    form = with_annotations(widget(f"{FIELD} /T (a) /AP << /N 5 0 R >>"), catalogue=FORM)
    assert has_text(form)
    assert keeps_its_plain_key(form)
    assert pages(with_annotations(widget("/AP << /N 5 0 R >>").replace("/F 4", "/F 2")))[0].min() == 255


def test_copied_fields_of_one_name_keep_their_own_values():
    first, second = widget(f"{FIELD} /T (a)"), widget("/FT /Tx /V (Grace Hopper) /T (a)", 50)
    assert same(pages(with_annotations(first, second)), pages(with_annotations(first, second.replace("(a)", "(b)"))))


@pytest.mark.parametrize("catalogue", ["", EMPTY_FORM])
def test_a_typed_comment_is_drawn(catalogue):
    text = "The invoice of the first of May, for two tickets and a bicycle: Paid"
    comment = f"<< /Subtype /FreeText /Rect [10 100 210 140] /Contents ({text}) >>"
    document = with_annotations(comment, catalogue=catalogue)
    assert not same(pages(document), pages(document.replace(b"Paid", b"Owed")))
    assert not keeps_its_plain_key(document)


@pytest.mark.parametrize("flag", ["/NeedsRendering true", ""])
def test_a_dynamic_xfa_form_is_refused(flag):
    form = one_page_pdf(WAIT, catalogue=f"/AcroForm << /Fields [] /XFA 5 0 R >> {flag}", objects=[stream("<xdp/>")])
    with pytest.raises(SkimrankError, match="dynamic XFA form"):
        planned(form)


def test_a_static_xfa_form_is_drawn():
    assert has_text(with_annotations(widget(f"{FIELD} /T (a)"), catalogue="/AcroForm << /Fields [7 0 R] /XFA 5 0 R >>"))


def with_attachments(files, catalogue=""):
    names = " ".join(f"({name}) << /F ({name}) /EF << /F {5 + n} 0 R >> >>" for n, name in enumerate(files))
    objects = [stream(data.hex() + ">", "/Filter /ASCIIHexDecode") for data in files.values()]
    return one_page_pdf(
        WAIT, catalogue=f"/Names << /EmbeddedFiles << /Names [{names}] >> >> {catalogue}", objects=objects
    )


@pytest.mark.parametrize("collection", ["/Collection << /View /D >>", "/Collection 2 0 R"])
def test_a_portfolios_pdfs_follow_its_cover(load, collection):
    first, second = pdf(["one", "two"]), pdf(["three"], (200, 300))
    portfolio = with_attachments({"a.pdf": first, "b.PDF": second, "c.xlsx": b"PK"}, collection)
    assert same(pages(portfolio)[1:], pages([first, second]))
    (warning,) = planned(portfolio)[1].warnings
    assert "'c.xlsx'" in warning
    with pytest.raises(SkimrankError, match="4 pages is over the limit of 3"):
        load(limits=Limits(pages=3)).score("what?", [portfolio])


def test_a_portfolio_that_cannot_be_read_is_refused():
    with pytest.raises(SkimrankError, match=r"portfolio .*'c\.xlsx'"):
        planned(with_attachments({"c.xlsx": b"PK"}, "/Collection << >>"))
    with pytest.raises(SkimrankError, match=r"'a\.pdf': the PDF is encrypted"):
        planned(with_attachments({"a.pdf": pdf(["secret"], encrypted=True)}, "/Collection << >>"))


def test_other_attachments_are_reported():
    _, plan = planned(with_attachments({"terms.pdf": pdf(["terms"])}))
    assert len(plan.sections) == 1
    assert "'terms.pdf'" in plan.warnings[0]
    assert "attached" in planned(with_annotations("<< /Subtype /FileAttachment /Rect [0 0 9 9] >>"))[1].warnings[0]


UNREACHABLE = {
    "dynamic XFA form": one_page_pdf(WAIT, catalogue="/AcroForm << /Fields [] /XFA 5 0 R >>", objects=[stream("<x/>")]),
    "no PDF inside": with_attachments({"c.xlsx": b"PK"}, "/Collection << >>"),
    "encrypted": with_attachments({"a.pdf": pdf(["a"]), "b.pdf": pdf(["b"], encrypted=True)}, "/Collection << >>"),
}


@pytest.mark.parametrize("cause", UNREACHABLE)
def test_one_that_is_stored_already_is_scored_by_its_cover_with_a_warning(load, tmp_path, monkeypatch, cause):
    settings = {"store": tmp_path, "max_pixels": 128 * 128}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("skimrank_engine.pairs.layout.PLANNER", 1)
        earlier_release.setattr("skimrank_engine.documents.plan.in_worker", lambda function, *given: function(*given))
        earlier_release.setattr("skimrank_engine.documents.pdf._Pages.unpack", lambda *_: None)
        reranker = load(**settings)
        reranker.index({"old": UNREACHABLE[cause]})
        want = reranker.score("what?", ids=["old"])
    for form in ("full", "int8"):  # with the second, its page is drawn again
        reranker = load(visual_tokens=form, **settings)
        (result,) = reranker.rank("what?", ids=["old"])
        assert [result.logit] == pytest.approx(want, abs=0 if form == "full" else 0.05)
        (warning,) = result.warnings
        assert cause in warning
    with pytest.raises(SkimrankError, match=cause):
        reranker.index({"new": UNREACHABLE[cause] + b"\n"})
    assert "Please wait" in searchable_text(read_source(UNREACHABLE[cause], "", Limits()), 4)
