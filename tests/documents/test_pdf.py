import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from files import pdf
from pages import pages, planned, same
from skimrank import Limits, SkimrankError
from skimrank_engine.documents import workers


def test_a_page_takes_the_pixel_budget():
    (a4,), (turned,) = pages(pdf(["A4"], (595, 842))), pages(pdf(["A4"], (595, 842), rotate=90))
    assert (a4.shape, turned.shape) == ((1344, 960, 3), (960, 1344, 3))
    assert a4[:100, :200].min() == turned[:200, -100:].min() == 0


def test_a_200_inch_page_is_drawn_at_the_budget():
    assert pages(pdf(["huge"], (14400, 14400)))[0].shape == (1120, 1120, 3)


def test_a_font_that_is_not_embedded_gets_a_warning():
    assert "SimSun" in planned(pdf(["text"], font="SimSun"))[1].warnings[0]
    assert not planned(pdf(["text"]))[1].warnings


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf(["secret"], encrypted=True), "encrypted"),
        (pdf(["cut"])[:60], "unreadable PDF"),
        (b"<html>", "not a PDF"),
        (pdf(["page"] * 4), "4 pages is over the limit of 3"),
    ],
    ids=["encrypted", "cut", "html", "long"],
)
def test_bad_files_are_named(load, tmp_path, data, cause):
    (path := tmp_path / "report.pdf").write_bytes(data)
    with pytest.raises(SkimrankError, match=rf"report\.pdf: .*{cause}"):
        load(limits=Limits(pages=3)).score("what?", [path])


def test_threads_get_the_pixels_of_a_serial_run():
    files = [pdf([f"file {number}"]) for number in range(8)]
    serial = [pages(file) for file in files]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda n: same(pages(files[n % 8]), serial[n % 8]), range(50)))


def test_the_request_after_a_killed_worker_succeeds():
    want = pages(pdf(["text"]))
    os.kill(workers.in_worker(os.getpid), signal.SIGKILL)
    assert same(pages(pdf(["text"])), want)


def test_a_file_that_crashes_its_worker_fails_alone():
    def render(name):
        return os._exit(1) if name == "bad" else name

    good, bad = workers.outcomes(render, [("good",), ("bad",)], bulk=True)
    assert (good, str(bad)) == ("good", "the renderer crashed on this file")
