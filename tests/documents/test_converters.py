"""Word, PowerPoint, Excel, HTML and reStructuredText."""

import datetime
import io
import itertools
import socket
import zipfile

import pytest

from files import encoded, noise
from skimrank import DocumentFiles, Limits, SkimrankError
from skimrank_engine.documents import worker_process
from skimrank_engine.documents.converters import conversion
from skimrank_engine.documents.page_text import page_texts
from skimrank_engine.documents.source import read_source

docx = pytest.importorskip("docx")
openpyxl = pytest.importorskip("openpyxl")
pptx = pytest.importorskip("pptx")


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def word(*paragraphs):
    document = docx.Document()
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    return document


def deck(*titles):
    presentation = pptx.Presentation()
    for title in titles:
        presentation.slides.add_slide(presentation.slide_layouts[5]).shapes.title.text = title
    return presentation


def book(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return workbook


def edited(data, name, change, compression=zipfile.ZIP_DEFLATED):
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(copy, "w", compression) as new:
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if part == name else old.read(part))
    return copy.getvalue()


def texts(document, **limits):
    return [page.text for page in page_texts(read_source(document, "it", Limits(**limits)))]


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def test_a_word_file(file):
    document = word("Fares")
    paragraph = document.add_paragraph("The fer")
    paragraph.add_run("ry").bold = True
    paragraph.add_run(" costs <4> €.")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("Bicycle", "2"), strict=True):
        cell.text = text
    document.add_picture(io.BytesIO(encoded(noise(8, 8))))._inline.docPr.set("descr", "A pier")
    (text,) = texts(file("A.DOCX", saved(document)))
    assert " ".join(text.split()) == "Fares The ferry costs <4> €. Bicycle | 2 A pier"
    assert texts(saved(document)) == [text]


def test_a_word_file_has_its_moved_text_fields_and_equations_but_no_hidden_text():
    def run(text, properties=""):
        return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text} </w:t></w:r>'

    half = "<m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den>"
    parts = [
        f"<w:moveFrom>{run('old')}</w:moveFrom><w:moveTo>{run('moved')}</w:moveTo>",
        f'<w:fldSimple w:instr="SEQ Figure">{run("7")}</w:fldSimple><w:customXml>{run("tagged")}</w:customXml>',
        run("secret", "<w:vanish/>") + run("shown", '<w:vanish w:val="0"/>'),
        f"<m:oMath><m:f>{half}</m:f></m:oMath>",
    ]
    ending = f"{''.join(parts)}</w:p>".encode()
    data = edited(saved(word("A ")), "word/document.xml", lambda xml: xml.replace(b"</w:p>", ending))
    assert texts(data) == ["A moved 7 tagged shown 1 2"]


def test_a_tables_cells_stay_under_their_headings_in_every_kind_of_file(file):
    rows = [["Who", "Day", "Night", "Note"], ["Adult", "", "9", "two\nlines"], ["", "Free", "", "x"]]
    document = word()
    presentation = deck("")
    for table in (document.add_table(3, 4), presentation.slides[0].shapes.add_table(3, 4, 0, 0, 9, 9).table):
        table.cell(1, 0).merge(table.cell(2, 0))
        table.cell(2, 1).merge(table.cell(2, 2))
        for row, column in itertools.product(range(3), range(4)):
            if rows[row][column]:
                table.cell(row, column).text = rows[row][column]
    page = """<table><tr><th>Who<th>Day<th>Night<th>Note<tr><td rowspan=2>Adult<td><td>9<td>two<br>lines\x01
        <tr><td colspan=2><img alt="Free\x02"><td>x</table>"""
    for given in (saved(document), saved(presentation), file("a.html", page)):
        (text,) = texts(given)
        lines = [" ".join(line.split()) for line in text.splitlines()]
        assert lines == ["Who | Day | Night | Note", "Adult | | 9 | two lines", "| Free | | x"]


@pytest.mark.parametrize(("number_format", "shown"), [("0.0%_);(0.0%)", "12.5%"), ('0.000"%"', "0.125")])
def test_a_percentage_is_known_by_its_format(number_format, shown):
    workbook = book(A=[[0.125]])
    workbook["A"]["A1"].number_format = number_format
    assert texts(saved(workbook)) == [f"A\n{shown}"]


def test_slides_are_pages():
    from pptx.chart.data import CategoryChartData

    presentation = deck("Fares\vin 2024", "", "Owls")
    first, _, last = presentation.slides
    first.shapes.add_table(1, 1, 0, 0, 9, 9).table.cell(0, 0).text = "Bicycle"
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "grouped"
    first.notes_slide.notes_text_frame.text = "say this"
    data = CategoryChartData()
    data.categories = ["barn", "tawny"]
    data.add_series("nests", [1, 2])
    last.shapes.add_chart(pptx.enum.chart.XL_CHART_TYPE.PIE, 0, 0, 9, 9, data)
    assert texts(saved(presentation)) == ["Fares\nin 2024\nBicycle\ngrouped\nsay this", "", "Owls\nnests\nbarn\ntawny"]


def test_a_slides_diagram_is_read():
    from pptx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
    from pptx.opc.package import Part
    from pptx.opc.packuri import PackURI

    presentation = deck("Route")
    xml = (
        b'<d xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"><a:p><a:r><a:t>Pier</a:t></a:r></a:p></d>'
    )
    part = Part(PackURI("/ppt/diagrams/data1.xml"), CONTENT_TYPE.DML_DIAGRAM_DATA, presentation.part.package, xml)
    presentation.slides[0].part.relate_to(part, RELATIONSHIP_TYPE.DIAGRAM_DATA)
    assert texts(saved(presentation)) == ["Route\nPier"]


def test_visible_sheets_are_pages():
    fares = [["Who", "Fare", "From"], [], ["Adult", None, datetime.date(2024, 5, 1)], [True, 0.25, 0.1 + 0.2]]
    workbook = book(Fares=fares, Secret=[["hidden"]], Empty=[])
    workbook["Secret"].sheet_state = "hidden"
    workbook["Fares"]["B4"].number_format = "0%"
    assert texts(saved(workbook)) == ["Fares\nWho | Fare | From\nAdult |  | 2024-05-01\nTRUE | 25% | 0.3", "Empty"]


@pytest.mark.parametrize(
    ("declaration", "encoding"),
    [
        ("", "utf-8"),
        ("<meta charset=utf-8>", "utf-16"),
        ("<meta charset=utf-16>", "utf-8"),
        ("<!-- <meta charset=koi8-r> --><meta charset=utf-8>", "utf-8"),
        pytest.param(f"<script>{' ' * 20_000}</script><meta charset=windows-1252>", "cp1252", id="late"),
        ('<META http-equiv="Content-Type" content="text/html; charset=ISO-8859-1">', "cp1252"),
    ],
)
def test_html_is_what_a_reader_sees(file, declaration, encoding):
    page = f"""<html><head>{declaration}<title>Fares</title><style>p {{color: red}}</style><script>a < b</script></head>
        <p>The <b>f</b>erry&nbsp;costs 4 €<!-- no --><p hidden>no</p><div style="DISPLAY: none"><p>no</p></div>
        <ul><li>one<li>two</ul><table><tr><td>a<td>b</table><img src=x alt="A pier"></html><p>after the end"""
    (text,) = texts(file("page.HTM", page.encode(encoding)))
    assert " ".join(text.split()) == "Fares The ferry costs 4 € one two a | b A pier after the end"


def test_html_that_is_empty_or_nested_too_deeply(file):
    assert texts(file("empty.html", "")) == texts(file("comment.html", "<!-- -->")) == [""]
    assert texts(file("deep.html", "<div>" * 1000 + "owl")) == ["owl"]
    with pytest.raises(SkimrankError, match="depth"):
        texts(file("deeper.html", "<div>" * 5000 + "owl"))


def test_restructured_text_keeps_what_docutils_does_not_know(file):
    page = "Fares\n=====\n\nThe *ferry* _`pier`.\n\n.. a comment\n\n.. py:function:: sail()\n\n   Leaves port.\n\n"
    (text,) = texts(file("a.rst", page + "x" * 20_000))
    assert " ".join(text.split()) == "Fares The ferry pier. .. py:function:: sail() Leaves port. " + "x" * 20_000


def test_a_converter_reads_no_other_file_and_fetches_nothing(file, monkeypatch, tmp_path):
    secret = file("secret.txt", "SECRET")
    file("docutils.conf", "[general]\nfile_insertion_enabled: 1\nraw_enabled: 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(worker_process, "is_worker", True)  # so that it runs in this process
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *given, **_: attempts.append(given) or [])
    url = "http://example.invalid/a"
    directives = [f"include:: {secret}", f"raw:: html\n   :file: {secret}", f"csv-table::\n   :url: {url}"]
    rst = file("a.rst", "".join(f".. {directive}\n\n" for directive in directives) + "owl")
    entity = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
    html = file("a.html", f'{entity}&e;<iframe src="{secret}"></iframe><img src="{url}">owl')
    for document in (rst, html):
        (text,) = texts(document)
        assert "owl" in text
        assert "SECRET" not in text
    with_entity = edited(
        saved(word("owl")), "word/document.xml", lambda xml: xml.replace(b"?>", b"?>" + entity.encode())
    )
    with pytest.raises(SkimrankError, match="XML entities"):
        texts(with_entity)
    assert attempts == []


def test_bombs_and_other_bad_files_are_refused_by_cause(file):
    plain = saved(word("owl"))
    bomb = edited(plain, "word/document.xml", lambda xml: xml + b" " * (20 << 20))
    size = zipfile.ZipFile(io.BytesIO(bomb)).getinfo("word/document.xml").file_size
    picture = word()
    picture.add_picture(io.BytesIO(encoded(noise(8, 8))))
    refusals = [
        (bomb, {}, "zip bomb"),
        (bomb.replace(size.to_bytes(4, "little"), (2000).to_bytes(4, "little")), {}, "Bad CRC"),
        (edited(plain, "", None, zipfile.ZIP_BZIP2), {}, "not compressed as"),
        (plain, {"tags": 100}, "tags is over the limit"),
        (plain, {"characters": 2}, "characters is over the limit"),
        (saved(book(A=[["x" * 30_000]] * 9)), {"characters": 50_000}, "60,001 characters"),
        (saved(deck("a", "b", "c")), {"pages": 2}, "3 pages"),
        (plain[:2000], {}, "not a readable Word"),
        (saved(picture), {}, "save it as a PDF"),
        (file("locked.docx", b"\xd0\xcf\x11\xe0" + bytes(99)), {}, "password"),
        (file("text.xlsx", "a,b"), {}, r"not a \.xlsx file"),
    ]
    for document, limits, cause in refusals:
        with pytest.raises(SkimrankError, match=f"^it: .*{cause}"):
            texts(document, **limits)


@pytest.mark.parametrize("text_as", ["tokens", "pixels"])
def test_a_slide_is_searched_scored_and_given_back_as_a_page(load, file, tmp_path, text_as):
    titles = ["Owls hunt at night.", "", "The ferry costs 4 euros."]
    path = file("deck.pptx", saved(deck(*titles)))
    reranker = load(text_as=text_as)
    reranker.index(DocumentFiles(tmp_path))
    (whole,) = reranker.rank("ferry", ids=["deck.pptx"])
    assert [(part.item, part.page) for part in whole.parts] == [(0, 1), (0, 2), (0, 3)]
    alone = sorted(reranker.rank("ferry", titles), key=lambda result: result.index)
    assert [part.logit for part in whole.parts] == pytest.approx([result.logit for result in alone], abs=1e-4)
    assert "no text: '2'" in whole.warnings[0]
    assert [hit[:3] for hit in reranker.engine.store.text.search("ferry", 9)] == [("deck.pptx", 0, 3)]
    assert reranker.page("deck.pptx", 3).text == titles[2]
    (mixed,) = reranker.rank("ferry", [[path, titles[0]]])
    assert mixed.parts[0].logit == pytest.approx(whole.parts[0].logit, abs=1e-4)
    (item,) = reranker.engine.source("deck.pptx").items
    assert read_source(item.data, "", Limits()).items == (item,), "as a client sends it"


def test_without_the_extra_a_folder_skips_them_and_a_named_file_says_what_to_install(file, tmp_path, monkeypatch):
    page = file("a.html", "owl")
    monkeypatch.setattr(conversion, "_MODULES", ["no_such_converter"])
    conversion.convertible_suffixes.cache_clear()
    files = DocumentFiles(tmp_path)
    found = list(files)
    conversion.convertible_suffixes.cache_clear()
    assert (found, files.skipped) == ([], [page])
    with pytest.raises(SkimrankError, match=r"\[office\]"):
        texts(page)
