"""A comparison as a page that needs no other file, and as JSON."""

import json
import string
from collections.abc import Iterator, Mapping
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

from keras_fame.tabular._comparison import charts as _charts
from keras_fame.tabular._comparison.verdict import TITLES, figure

FORMAT_VERSION = 1

_SPLITS = {"random": "drawn at random", "group": "as whole groups", "time": "the latest in time"}


def write_report(figures: Mapping[str, Any], folder: Path) -> None:
    # NumPy's values become plain ones, and NaN, which JSON lacks, becomes null.
    text = json.dumps({"format_version": FORMAT_VERSION, **figures}, default=lambda x: x.tolist())
    report = json.loads(text, parse_constant=lambda _: None)
    files = {"report.json": json.dumps(report, indent=1), "report.html": _page(report)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        partial = folder / f".{name}.partial"
        partial.write_text(content + "\n", "utf-8", errors="replace")
        partial.replace(folder / name)


def _page(report: Mapping[str, Any]) -> str:
    rows, metric = report["rows"], report["metric"]
    chosen = f"The chosen model is {TITLES[report['best']]}"
    chosen += ", trained again on all rows." if report["refit"] else "."
    with _charts.style():
        charts = [
            f'<h2>{heading}</h2><p class="note">{note}</p>'
            f'<div class="wide" role="img" aria-label="{heading}">{svg}</div>'
            for heading, note, svg in _sections(report)
        ]
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    return string.Template(template).substitute(
        title=escape(report["title"]),
        effect=report["aux_effect"] or "",
        verdict="".join(f"<p>{escape(sentence)}</p>" for sentence in [*report["verdict"], chosen]),
        rows=(
            f"Of {rows['all']:,} rows ({rows['labelled']:,} with a target), {rows['held_out']:,} "
            f"were held out, {_SPLITS[report['split']]}, and {rows['held_out_labelled']:,} scored. "
            f"Lower is better. Differences are from {TITLES['no_aux']}; an interval that includes "
            "zero leaves the order open."
        ),
        metric=metric[0].upper() + metric[1:],
        difference="Difference" if metric == "RMSE" else "Difference, points",
        scores="".join(_score_row(name, report) for name in report["scores"]),
        charts="\n".join(charts),
    )


def _score_row(name: str, report: Mapping[str, Any]) -> str:
    score, metric = report["scores"][name], report["metric"]
    cells = [figure(score["error"], metric), "", ""]
    if name != "no_aux":
        cells[1] = figure(score["difference"], metric, signed=True)
    if name != "no_aux" and score["low"] is not None:
        cells[2] = " to ".join(figure(score[end], metric, signed=True) for end in ("low", "high"))
    title = TITLES[name].removeprefix("the ").removeprefix("a ").capitalize()
    start = '<tr class="best">' if name == report["best"] else "<tr>"
    return f'{start}<th scope="row">{title}</th><td>{"</td><td>".join(cells)}</td></tr>'


def _sections(report: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    gates, history = report["gates"], report["history"]
    phases = history["phase"]
    if gates:
        kept = sum(gate["selected"] for gate in gates)
        note = f"The probability of keeping each column. Selection kept {kept} of {len(gates)}."
        note += _first(_charts.MAX_GATES, len(gates), "columns")
        yield "Auxiliary columns", note, _charts.gate_chart(gates, phases)

    note = f"Of {TITLES['percolated' if gates else 'no_aux']}, on the training rows."
    if len(set(phases)) > 1:
        note += " Each phase has a loss of its own, so compare levels only within a phase."
    yield "Training loss", note, _charts.loss_chart(history, phases)

    note = f"Of {TITLES[report['best']]}, on held-out rows."
    if "confusion" in report:
        note += _first(_charts.MAX_CLASSES, len(report["confusion"]["labels"]), "classes")
        yield "Confusion", note, _charts.confusion_chart(**report["confusion"])
    else:
        yield "Residuals", note, _charts.residual_chart(**report["residuals"])


def _first(limit: int, count: int, things: str) -> str:
    return f" The chart shows {limit} {things}; report.json has all." if count > limit else ""
