from skimrank_engine.fast.readout import Readout, Setting


def save_margin_readout(reranker, order="document-first", keep=1.0):
    """A readout that is the model's own margin at full depth, so that `fast` can be held against transformers."""
    model, readouts = reranker.engine.model, reranker.engine.readouts
    weights = model.decoder.margin_weights(model.prompter.yes, model.prompter.no)
    setting = Setting(order, model.description.decoder.layers, keep)
    readouts.save(Readout(setting, weights, 0.0, 0.0, readouts.fitted_on(None), 1.0, 0.0))
    return reranker
