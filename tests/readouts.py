def with_margin_readout(reranker):
    """So that `fast` can be held against transformers."""
    reranker.engine.readouts.use(reranker.engine.readouts.margin())
    return reranker


def with_lean_readout(reranker, documents, **setting):
    """A band, a bare tail and a codec, fitted on these documents."""
    reranker.index(documents)
    lean = {"depth": 2, "keep": 1.0, "first": 1, "tail": "bare", "components": 32} | setting
    return reranker.calibrate(["bal", "kul mir", "son", "tel a"], **lean).readout
