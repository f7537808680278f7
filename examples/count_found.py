"""How many of a table's questions find their page: python examples/count_found.py FOLDER examples/questions.tsv"""

import csv
import sys
from pathlib import Path

from skimrank import DocumentFiles, Reranker

folder, table = sys.argv[1:]
questions = list(csv.DictReader(Path(table).read_text().splitlines(), delimiter="\t"))
with Reranker("HuggingFaceTB/SmolVLM-256M-Instruct", store="store") as reranker:
    reranker.index(DocumentFiles([folder]))
    ranks = []
    for row in questions:
        right = {(row["file"], int(page)) for page in row["pages"].split()}
        results = reranker.search(row["question"], candidates=20)
        rank = next((number for number, result in enumerate(results, 1) if (result.id, result.page) in right), None)
        print(f"{rank or '-':>3}  {row['question']}")
        ranks.append(rank)
print(f"of {len(ranks)}: {ranks.count(1)} first, {sum(rank in (1, 2, 3) for rank in ranks)} among the best three")
