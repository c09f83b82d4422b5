"""Tables of figures, and the bars in them."""

from xml.etree.ElementTree import Element

from ..cells import Section
from .markup import tag

_LONGEST_NAME, _LONGEST_WORD = 110, 16


def box(left: float, width: float, style: str, words: str) -> Element:
    """The place is in percent."""
    return tag("rect", tag("title", words), x=f"{left:.2f}%", width=f"{width:.2f}%", height=20, class_=style)


def figures_table(section: Section) -> Element:
    def style(key: str) -> str:
        return "name" if key in section.texts else "number"

    header = tag("tr", *(tag("th", key, class_=style(key)) for key in section.rows[0]))
    rows = (tag("tr", *(_cell(text, style(key)) for key, text in row.items())) for row in section.rows)
    return tag("table", tag("thead", header), tag("tbody", *rows), class_="figures")


def _cell(text: str, style: str) -> Element:
    if len(text) > _LONGEST_NAME:
        return tag("td", f"{text[:_LONGEST_NAME]}…", class_=style, title=text)
    return tag("td", text, class_="word" if style == "name" and len(text) <= _LONGEST_WORD else style)
