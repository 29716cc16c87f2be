"""Copies Lexbor's tree into a flat list, once: asking it about a node is the dearest step of reading."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import cython


@cython.final
@cython.no_gc  # Each refers only to earlier ones.
@cython.cclass
@dataclass(init=False, eq=False, repr=False)
class Element:
    tag: str
    attributes: dict[str, Any]
    node: Any
    parent: Any
    previous: Any  # the element before it under the same parent
    is_folded: cython.bint  # it is in a closed `details`, and not its summary
    end: cython.Py_ssize_t  # the place of its end among the document's pieces
    declarations: str  # what the style sheets give it


class Document(NamedTuple):
    tree: Any
    # In order: text, an element where it starts, and None where one ends. Code is left out.
    pieces: list[Element | str | None]
    elements: list[Element]
    sheets: list[Element]
    folded: list[str]  # the text that closed `details` hold of their own


def parse(html: str | bytes) -> Any:
    """Return Lexbor's tree. Give it only what `markup.split_affordable` allows."""
    from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser  # On use, for a fast start.

    return LexborHTMLParser(html, options=LexborDocumentOptions.WO_EVENTS)


def read_document(html: bytes, most_elements: cython.Py_ssize_t) -> Document | None:
    """Parse a page. Return None if the parser's mending has made it too large."""
    tree = parse(html)
    pieces: list[Element | str | None] = []
    elements: list[Element] = []
    sheets: list[Element] = []
    folded: list[str] = []
    summarised: set[Element] = set()
    parent: Element | None = None
    previous: Element | None = None
    node: Any = tree.root
    while True:
        while node is None:
            if parent is None:
                return Document(tree, pieces, elements, sheets, folded)
            parent.end = len(pieces)
            pieces.append(None)
            node, previous, parent = parent.node.next, parent, parent.parent
        is_folded: cython.bint = (
            parent is not None and parent.tag == "details" and "open" not in parent.attributes
        )
        if (text := node.text_content) is not None:
            (folded if is_folded else pieces).append(text)
        elif node.is_element_node:
            if len(elements) >= most_elements:
                return None
            tag: str = node.tag
            if is_folded and parent is not None and tag == "summary" and parent not in summarised:
                is_folded = False
                summarised.add(parent)
            # Calling the class with these would be slower.
            element: Element = Element.__new__(Element)
            element.tag, element.attributes, element.node = tag, node.attributes, node
            element.parent, element.previous = parent, previous
            element.is_folded, element.declarations = is_folded, ""
            elements.append(element)
            if tag == "style":
                sheets.append(element)
            elif tag != "script":
                pieces.append(element)
                node, previous, parent = node.first_child, None, element
                continue
            previous = element
        node = node.next
