"""From a folder to the three pages that best answer a question: python examples/best_pages.py FOLDER QUESTION"""

import sys

from skimrank import DocumentFiles, Reranker

folder, question = sys.argv[1:]
with Reranker("HuggingFaceTB/SmolVLM-256M-Instruct", store="store") as reranker:
    reranker.index(DocumentFiles([folder]))  # a second run encodes only what has changed
    for number, result in enumerate(reranker.search(question, candidates=20, top_k=3), 1):
        reranker.page(result, size=1600).image.save(f"best-{number}.png")
        print(f"best-{number}.png: {result.id}, page {result.page}")
