def with_margin_readout(reranker):
    """So that `fast` can be held against transformers."""
    reranker.engine.readouts.use(reranker.engine.readouts.margin())
    return reranker
