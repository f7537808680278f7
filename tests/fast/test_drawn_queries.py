from files import pdf
from skimrank_engine.workflows.calibration.lists import gather_lists


def test_queries_come_from_anywhere_in_a_document(load):
    front_matter = ["contents", "", "preface", "thanks"]
    book = pdf(front_matter + [f"chapter {number}" for number in range(12)])
    text = "start " * 4000 + " ".join(f"end{number}" for number in range(4000))
    reranker = load(max_pixels=4096)
    reranker.index({"book": book, "text": text})
    queries = [ranked.query for ranked in gather_lists(reranker.engine, None, None, None, 2, 64, 0)]
    assert sum(query.startswith("chapter") for query in queries) > 6
    assert any(query.startswith("end") for query in queries)
