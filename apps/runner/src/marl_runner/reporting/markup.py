"""HTML in which a plain string is always text."""

import html
from collections.abc import Iterable, Sequence


class Markup(str):
    """A string that is HTML already."""


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """Return an element. A trailing _ is dropped from an attribute's name, as in `class_`."""
    pairs = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, Markup) else html.escape(child) for child in children)
    return Markup(f"<{name}{pairs}>" + ("" if name in ("img", "meta") else f"{inside}</{name}>"))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()) -> Markup:
    """Return a table that scrolls sideways if it must. The `numeric` columns are aligned to the right."""

    def line(kind: str, cells: Sequence[str]) -> Markup:
        looks = ({"class_": "number"} if index in numeric else {} for index in range(len(cells)))
        return tag("tr", *(tag(kind, cell, **look) for cell, look in zip(cells, looks, strict=True)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", header)), body), class_="scroll")
