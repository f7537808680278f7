from skimrank_engine.errors import printable


def literal(name: str) -> str:
    """For a chart. matplotlib would read what stands between two dollar signs as a formula."""
    return printable(name).replace("$", r"\$")
