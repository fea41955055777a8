"""Comparisons as a page that needs no other file, and as JSON."""

import json
import string
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path

from keras_fame.comparison.internal import figure
from keras_fame.tabular._comparison import charts, details, markup
from keras_fame.tabular._comparison.kind import Kind, Report

FORMAT_VERSION = 2

_SHOWN_COLUMNS = 15
_QUESTIONS = {
    "quality": "How good is it?",
    "aux": "Were the auxiliary columns worth collecting?",
    "simpler": "Would a simpler model do?",
    "shipped": "What shipped?",
}


def write_report(
    figures: Sequence[Report], kinds: Mapping[str, Kind], folder: Path, title: str
) -> None:
    """Write the figures of one target, or of several under their names."""
    content = figures[0] if len(figures) == 1 else {"targets": {x["target"]: x for x in figures}}
    whole = {"format_version": FORMAT_VERSION, "title": title, **content}
    # NumPy's values become plain ones, and NaN, which JSON lacks, becomes null.
    text = json.dumps(whole, default=lambda x: x.tolist())
    report = json.loads(text, parse_constant=lambda _: None)
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    body = _several(report["targets"], kinds) if len(figures) > 1 else _one(report, kinds)
    page = string.Template(template).substitute(title=escape(title), body=body)
    files = {"report.json": json.dumps(report, indent=1), "report.html": page}
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        partial = folder / f".{name}.partial"
        partial.write_text(text + "\n", "utf-8", errors="replace")
        partial.replace(folder / name)


def _one(report: Report, kinds: Mapping[str, Kind]) -> str:
    summary, kind = report["summary"], kinds[report["task"]]
    answers = {question: summary[key] for key, question in _QUESTIONS.items() if key in summary}
    findings = "".join([*kind.panels(report), *_over_time(report), _importance(report, kind)])
    parts = [
        markup.definitions(answers, "answers"),
        f'<p class="note">{escape(summary["basis"])}</p>',
        f'<div class="findings">\n{findings}</div>',
        '<h2 class="details">Details</h2>',
        "".join(details.panels(report, kind)),
    ]
    return "\n".join(parts)


def _several(reports: Mapping[str, Report], kinds: Mapping[str, Kind]) -> str:
    def row(name: str, report: Report) -> list[str]:
        scores, metric = report["scores"], report["metric"]
        error, guess = (figure(scores[x]["error"], metric) for x in (report["best"], "guess"))
        labels = f"{report['rows']['labelled']:,}"
        return [name, labels, f"{error}\n{metric}", guess, report["aux_effect"] or "none"]

    note = (
        "One model predicts them all, with a small network for each. A target is scored on its own "
        "held-out rows, and its auxiliary columns include the other targets, unless they are much "
        "rarer."
    )
    headings = ["Target", "Labels", "Error", "Constant guess", "Auxiliary columns"]
    table = markup.table(headings, [row(*entry) for entry in reports.items()])
    chapters = {name: _one(report, kinds) for name, report in reports.items()}
    return markup.panel("The targets", note, table) + markup.chapters(chapters)


def _over_time(report: Report) -> Iterator[str]:
    if len(stretches := report["over_time"] or ()) > 1:
        note = (
            f"The held-out rows in {len(stretches)} stretches of time. Each has few rows, so "
            "read only the trend. If the error climbs and that of guessing does not, the model may "
            "be ageing."
        )
        label = {"RMSE": "typical error", "error rate": "share of wrong answers"}[report["metric"]]
        yield markup.chart("Error over time", note, charts.over_time(stretches, label))


def _importance(report: Report, kind: Kind) -> str:
    columns = report["importance"]
    bars = [
        markup.Bar(
            each["column"],
            figure(each["importance"], report["judged_by"], signed=True),
            each["importance"],
            each["low"],
            each["high"],
            is_faint=each["low"] is None or each["low"] <= 0,
        )
        for each in columns[:_SHOWN_COLUMNS]
        if each["importance"] is not None
    ]
    note = (
        f"How much the {kind.error_words} rises when one column is shuffled. A line shows what "
        "luck allows, and a pale bar may be nothing. Luck darkens one useless column in 40. "
        "This is what the model leans on, not what causes the outcome: columns that repeat each "
        "other share the credit."
    )
    note += markup.first_of(len(bars), len(columns), "largest")
    return markup.panel("What matters", note, markup.bars(bars))
