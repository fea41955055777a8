"""The part of the report for those who check the work: scores, committee, gates and losses."""

from collections.abc import Iterator, Mapping
from typing import Any

from keras_fame.comparison.internal import figure, percent
from keras_fame.tabular._comparison import charts, markup
from keras_fame.tabular._comparison.kind import Kind, Report
from keras_fame.tabular._comparison.verdict import TITLES

_SHOWN_GATES = 30
_PHASES = {
    "1. Pre-training": "The network learns from all the columns that it is given.",
    "2. Selection": "Gates find the auxiliary columns that are worth keeping.",
    "3. Percolation": "The network learns to reach the same state without those columns.",
    "4. Fine-tuning": "It learns to predict from the main columns alone.",
}
_LOSSES = {
    "loss": ("total", "What training lowers: the parts together."),
    "task_loss": ("task", "The error on the labels."),
    "feature_loss": ("feature", "How far its inner state is from that with auxiliary columns."),
    "correlation_loss": ("correlation", "The same for how the parts of that state vary together."),
    "distillation_loss": ("distillation", "How far its answers are from its teacher's."),
}


def panels(report: Report, kind: Kind) -> Iterator[str]:
    note = "The findings above, with their figures."
    yield markup.panel("Verdict", note, markup.paragraphs(report["verdict"]), 3)
    yield _scores(report, kind)
    yield _committee(report)
    if report["gates"]:
        yield _gates(report["gates"])
    yield _losses(report["history"])


def _scores(report: Report, kind: Kind) -> str:
    rows, scores = report["rows"], report["scores"]
    note = (
        f"Of {rows['all']:,} rows ({rows['labelled']:,} with a target), {rows['held_out']:,} were "
        f"held out and {rows['held_out_labelled']:,} scored. Under each error is the 95% interval "
        f"of its difference from {TITLES['no_aux']}; one that includes zero leaves the order open. "
        "The marked recipe shipped. Shuffled columns are a control: they carry no information."
    )
    columns = {"log_loss": "log loss", "error": report["metric"], "auc": "AUC"}
    columns = {key: metric for key, metric in columns.items() if key in scores["no_aux"]}
    cells = [
        [
            TITLES[name].removeprefix("the ").removeprefix("a ").capitalize(),
            *(_cell(score, key, metric) for key, metric in columns.items()),
        ]
        for name, score in scores.items()
    ]
    table = markup.table(["Model", *kind.terms], cells, list(scores).index(report["best"]))
    return markup.panel("Held-out scores", note, table + markup.definitions(kind.terms), 3)


def _cell(score: Mapping[str, Any], key: str, metric: str) -> str:
    if score[key] is None:
        return ""
    ends = [score.get(end if key == "error" else f"{key}_{end}") for end in ("low", "high")]
    interval = " to ".join(figure(end, metric, signed=True) for end in ends if end is not None)
    return f"{figure(score[key], metric)}\n{interval}"


def _committee(report: Report) -> str:
    metric = report["judged_by"]
    note = (
        f"The shipped network, of {report['weights']:,} weights, learnt to copy the weighted "
        "answer of these models. Each earned its say on training rows that it had not seen, so "
        "these errors are not those of the held-out rows. A taught member learnt from models that "
        "saw the auxiliary columns. The member called network is the one whose training is below."
    )
    rows = [
        [each["member"], percent(each["weight"]), _cell(each, "error", metric)]
        for each in report["committee"]
    ]
    table = markup.table(["Member", "Say", metric[0].upper() + metric[1:]], rows)
    return markup.panel("Committee", note, table, 3)


def _gates(gates: list[Mapping[str, Any]]) -> str:
    bars = [
        markup.Bar(
            gate["column"],
            f"{'kept' if gate['selected'] else 'dropped'}, {percent(gate['probabilities'][-1])}",
            gate["probabilities"][-1],
            is_faint=not gate["selected"],
        )
        for gate in sorted(gates, key=lambda gate: -gate["probabilities"][-1])[:_SHOWN_GATES]
    ]
    note = (
        "Each auxiliary column has a gate, which learns the probability that the column is worth "
        f"keeping. Training kept {sum(gate['selected'] for gate in gates)} of {len(gates)}. "
        "That is no test: a kept column need not have helped, nor a dropped one be useless."
    )
    note += markup.first_of(len(bars), len(gates), "likeliest")
    return markup.panel("Gates", note, markup.bars(bars, least_end=1), 3)


def _losses(history: Mapping[str, list[float]]) -> str:
    shown = {key: entry for key, entry in _LOSSES.items() if any(history.get(key, ()))}
    curves = {name: history[key] for key, (name, _) in shown.items()}
    numbers = {round(phase) for phase in history["phase"]}
    terms = dict(entry for number, entry in enumerate(_PHASES.items()) if number in numbers)
    terms |= {f"{name.capitalize()} loss": meaning for name, meaning in shown.values()}
    note = (
        "A loss is an error on the training rows, and an epoch is a stretch of training. Each "
        "numbered phase has a loss of its own, so compare levels only within a phase."
    )
    chart = charts.losses(curves, history["phase"])
    return markup.chart("Phases and losses", note, chart, 3, markup.definitions(terms))
