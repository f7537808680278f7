"""How many of a table's questions find their page: python examples/count_found.py FOLDER examples/questions.tsv

The questions there are model-labelled, and are about five public PDFs that docs/benchmarks.md names.
"""

import csv
import sys
from pathlib import Path

from skimrank import DocumentFiles, Reranker

folder, table = sys.argv[1:]
questions = list(csv.DictReader(Path(table).read_text().splitlines(), delimiter="\t"))
with Reranker("HuggingFaceTB/SmolVLM-256M-Instruct", store="store") as reranker:
    reranker.index(DocumentFiles([folder]))
    for name, options in {"search": {}, "BM25 alone": {"fusion_weight": 0, "textless": 0}}.items():
        first = among_three = 0
        for row in questions:
            right = {(row["file"], int(page)) for page in row["pages"].split()}
            results = reranker.search(row["question"], candidates=20, top_k=3, **options)
            hits = [(result.id, result.page) in right for result in results]
            first += any(hits[:1])
            among_three += any(hits)
        print(f"{name}: of {len(questions)}, {first} first and {among_three} among the best three")
