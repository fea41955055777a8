"""A comparison as a page that needs no other file, and as JSON."""

import json
import string
from collections.abc import Iterator
from html import escape
from importlib import resources
from pathlib import Path

from keras_fame.tabular._comparison import charts, details, markup
from keras_fame.tabular._comparison.kind import Kind, Report
from keras_fame.tabular._comparison.wording import figure

FORMAT_VERSION = 2

_SHOWN_COLUMNS = 15
_QUESTIONS = {
    "quality": "How good is it?",
    "aux": "Were the auxiliary columns worth collecting?",
    "simpler": "Would a simpler model do?",
    "shipped": "What shipped?",
}


def write_report(figures: Report, kind: Kind, folder: Path) -> None:
    # NumPy's values become plain ones, and NaN, which JSON lacks, becomes null.
    text = json.dumps({"format_version": FORMAT_VERSION, **figures}, default=lambda x: x.tolist())
    report = json.loads(text, parse_constant=lambda _: None)
    files = {"report.json": json.dumps(report, indent=1), "report.html": _page(report, kind)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        partial = folder / f".{name}.partial"
        partial.write_text(content + "\n", "utf-8", errors="replace")
        partial.replace(folder / name)


def _page(report: Report, kind: Kind) -> str:
    summary = report["summary"]
    answers = {question: summary[key] for key, question in _QUESTIONS.items() if key in summary}
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    return string.Template(template).substitute(
        title=escape(report["title"]),
        answers=markup.definitions(answers, "answers"),
        basis=escape(summary["basis"]),
        findings="".join([*kind.panels(report), *_over_time(report), _importance(report, kind)]),
        details="".join(details.panels(report, kind)),
    )


def _over_time(report: Report) -> Iterator[str]:
    if len(stretches := report["over_time"] or ()) > 1:
        note = (
            f"The held-out rows in {len(stretches)} stretches of time. An error that climbs means "
            "that the model ages, and will need training again."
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
        "luck allows, and a pale bar may be nothing. This is what the model leans on, not what "
        "causes the outcome: columns that repeat each other share the credit."
    )
    note += markup.first_of(len(bars), len(columns), "largest")
    return markup.panel("What matters", note, markup.bars(bars))
