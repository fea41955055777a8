"""The report's pieces of HTML. Every text is escaped here."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from keras_fame.comparison.internal import short


class Bar(NamedTuple):
    label: str
    text: str
    value: float
    low: float | None = None
    high: float | None = None
    is_faint: bool = False


def panel(heading: str, note: str, body: str, level: int = 2, style: str = "") -> str:
    title = f"<h{level}>{escape(heading)}</h{level}>"
    return f'<section class="{style}">{title}<p class="note">{escape(note)}</p>{body}</section>\n'


def chart(heading: str, note: str, svg: str, level: int = 2, below: str = "") -> str:
    image = f'<div role="img" aria-label="{escape(heading)}">{svg}</div>'
    return panel(heading, note, image + below, level, "chart")


def chapters(bodies: Mapping[str, str]) -> str:
    """Links to these parts, and then each under its name, with its own headings a level lower."""
    links, parts = [], []
    for number, (name, body) in enumerate(bodies.items(), 1):
        lowered = re.sub(r"(?<=<h)\d|(?<=</h)\d", lambda level: str(int(level[0]) + 1), body)
        links.append(f'<a href="#part-{number}">{escape(short(name))}</a>')
        parts.append(
            f'<h2 class="chapter" id="part-{number}">{escape(short(name))}</h2>\n{lowered}'
        )
    return f"<nav><p>Go to {', '.join(links)}</p></nav>\n{''.join(parts)}"


def paragraphs(texts: Sequence[str]) -> str:
    return "".join(f"<p>{escape(text, quote=False)}</p>" for text in texts)


def definitions(terms: Mapping[str, str], style: str = "terms") -> str:
    entries = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in terms.items())
    return f'<dl class="{style}">{"".join(entries)}</dl>'


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], marked: int = -1) -> str:
    """A row's first cell names it. A cell's second line is set small."""
    head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in headings)
    body = ""
    for number, (name, *cells) in enumerate(rows):
        body += '<tr class="marked">' if number == marked else "<tr>"
        body += f'<th scope="row">{escape(short(name))}</th>'
        for first, _, second in (escape(cell).partition("\n") for cell in cells):
            body += f"<td>{first}<small>{second}</small></td>" if second else f"<td>{first}</td>"
        body += "</tr>"
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def bars(entries: Sequence[Bar], least_end: float = 0.0) -> str:
    """Bars from zero with any intervals. In HTML, names can wrap where a chart's could not."""
    ends = [end for bar in entries for end in (bar.value, bar.low, bar.high) if end is not None]
    start = min([0.0, *ends])
    length = max([least_end, *ends]) - start or 1.0

    def span(style: str, *ends: float) -> str:
        left, width = (min(ends) - start) / length, (max(ends) - min(ends)) / length
        return f'<i class="{style}" style="left:{left:.2%};width:{width:.2%}"></i>'

    items = ""
    for bar in entries:
        marks = span("zero", 0) + span("bar faint" if bar.is_faint else "bar", 0, bar.value)
        if bar.low is not None and bar.high is not None:
            marks += span("range", bar.low, bar.high)
        label, text = escape(short(bar.label)), escape(bar.text)
        items += f'<li><span>{label}</span><span>{text}</span><div class="track">{marks}</div></li>'
    return f'<ul class="bars">{items}</ul>'


def first_of(shown: int, count: int, things: str) -> str:
    if shown == count:
        return ""
    return f" These are the {shown} {things} of {count:,}; report.json has all."
