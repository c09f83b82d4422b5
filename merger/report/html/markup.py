"""The page is built as a tree and never from strings, so a user's text cannot become markup."""

from typing import TypeAlias
from xml.etree.ElementTree import Element

Content: TypeAlias = Element | str


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """`class_` stands for `class`, and `text_anchor` for `text-anchor`."""
    element = Element(name)
    for key, value in attributes.items():
        element.set(
            key.rstrip("_").replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else str(value)
        )
    for part in content:
        if not isinstance(part, str):
            element.append(part)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + part
        else:
            element.text = (element.text or "") + part
    return element
