"""What a reader sees of HTML and reStructuredText."""

import re
from typing import Any

from ...errors import SkimrankError
from ..limits import Limits
from .grids import flatten_rows, writable

DECLARATION_BYTES = 64 << 10  # a saved page may have long comments and scripts before it
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_DECLARATION = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*([\w:.-]+)""", re.I)
# Browsers show what follows these, and libxml2 drops it.
_END = re.compile(r"</(?:body|html)\s*>", re.I)
_UNSEEN = """//template | //noscript | //*[@hidden and @hidden != 'until-found']
    | //body//*[contains(translate(@style, 'DISPLAYNOE ', 'displaynoe'), 'display:none')]"""
# html-text puts a space at each tag, and these may stand in the middle of a word.
_INSIDE_WORDS = "abbr", "b", "del", "em", "font", "i", "ins", "mark", "s", "span", "strong", "sub", "u", "wbr"
_LONGEST_RST_LINE = 10_000


def declared_encoding(page: bytes) -> str | None:
    """A declaration that can be read as ASCII is not in UTF-16, whatever it says."""
    import webencodings

    match = _DECLARATION.search(_COMMENT.sub(b"", page[:DECLARATION_BYTES]))
    known = match and webencodings.lookup(match[1].decode())
    return known.name if known and not known.name.startswith("utf-16") else None


def html_text(page: str, limits: Limits) -> str:
    """Without scripts, styles and hidden elements. A picture gives its description."""
    from html_text import cleaner, etree_to_text
    from lxml import etree, html

    limits.check("tags", page.count("<"))
    parser = html.HTMLParser(encoding="utf-8", no_network=True, huge_tree=True)
    root = etree.fromstring(_END.sub("", page).encode(), parser)
    if fatal := parser.error_log.filter_from_fatals():  # libxml2 would give only the start
        raise SkimrankError(fatal[0].message)
    if root is None:
        return ""
    for element in root.xpath(_UNSEEN):
        element.clear(keep_tail=True)
    for picture in root.xpath("//img[@alt]"):
        picture.text = writable(picture.get("alt"))
    cleaner(root)
    etree.strip_tags(root, *_INSIDE_WORDS)
    flatten_rows(root)
    return str(etree_to_text(root))


def rst_text(text: str, limits: Limits) -> str:
    from docutils import core, nodes

    limits.check("characters", len(text))
    settings = {
        "_disable_config": True,
        "file_insertion_enabled": False,
        "raw_enabled": False,
        "report_level": 5,
        "halt_level": 5,
        "syntax_highlight": "none",
        # Past it, docutils drops the whole text. It also bounds what substitutions expand to.
        "line_length_limit": max([_LONGEST_RST_LINE, *map(len, text.expandtabs().splitlines())]),
    }
    tree = core.publish_doctree(text, settings_overrides=settings)
    for node in list(tree.findall(lambda node: isinstance(node, nodes.Invisible | nodes.system_message))):
        kept = _unparsed(node) if isinstance(node, nodes.system_message) else []
        if not isinstance(node.parent, nodes.TextElement):  # a target inside a paragraph is seen
            node.parent.replace(node, kept)
    return re.sub(r"\n{3,}", "\n\n", tree.astext())


def _unparsed(message: Any) -> list[Any]:
    """What docutils could not parse, such as a directive of Sphinx's, stays as it was written."""
    return [child for child in message.children if child.tagname == "literal_block" and message["level"] >= 3]
