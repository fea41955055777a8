"""The verdict without its jargon, for the person who decides."""

from collections.abc import Sequence

from keras_fame.tabular._comparison import verdict
from keras_fame.tabular._comparison.kind import Kind, Report
from keras_fame.tabular._comparison.verdict import Losses
from keras_fame.tabular._comparison.wording import counted, named, percent

_FEW_ROWS = 30
_SIMPLE = {"linear": "a linear formula", "boosting": "standard decision trees"}
_HELD_OUT = {
    "random": "drawn at random",
    "group": "in whole groups",
    "time": "the latest in time",
}


def summary(report: Report, losses: Losses, kind: Kind, aux: Sequence[str]) -> dict[str, str]:
    """Sentences on `quality`, `aux` if there are any, `simpler`, `shipped`, `basis`."""
    best = report["best"]
    return {
        "quality": kind.quality(report, losses.difference(best, "guess").standing),
        **({"aux": _aux(losses, kind, aux)} if aux else {}),
        "simpler": _simpler(losses, kind, best),
        "shipped": _shipped(report, aux),
        "basis": _basis(report),
    }


def _aux(losses: Losses, kind: Kind, names: Sequence[str]) -> str:
    opening, ending = {
        "helped": ("Yes.", "more than luck explains"),
        "hurt": ("No.", "more than luck explains"),
        "unclear": ("This test cannot tell.", "which could be luck"),
    }[verdict.aux_effect(losses)]
    return (
        f"{opening} With {named(*names)} to learn from, the {kind.error_words} was "
        f"{_than(losses, 'percolated', 'no_aux')} without, {ending}."
    )


def _simpler(losses: Losses, kind: Kind, best: str) -> str:
    simple = verdict.best_simple(losses)
    opening, ending = {
        "better": ("Yes, and better.", "more than luck explains"),
        "worse": ("No.", "more than luck explains"),
        "unclear": ("Perhaps.", "which could be luck"),
    }[losses.difference(simple, best).standing]
    return (
        f"{opening} With {_SIMPLE[simple]}, the better of two that were tried, the "
        f"{kind.error_words} was {_than(losses, simple, best)} this model's, {ending}."
    )


def _than(losses: Losses, model: str, reference: str) -> str:
    error, other = losses.error(model), losses.error(reference)
    if error == other:
        return "the same as"
    if error > 2 * other:
        return f"{error / other:,.1f} times as high as" if other else "higher than"
    return f"{percent(abs(error / other - 1))} {'lower' if error < other else 'higher'} than"


def _shipped(report: Report, aux: Sequence[str]) -> str:
    text = f"One small neural network that reads {counted(len(report['importance']), 'column')}."
    if report["aux_used"]:
        text += " It learnt from the auxiliary columns, and does not need them to predict."
    elif report["gates"]:
        text += " Training was offered the auxiliary columns, and did not use them."
    elif aux:
        text += " It was trained without the auxiliary columns."
    return text + verdict.LIKENESSES[report["in_effect"]]


def _basis(report: Report) -> str:
    scored = report["rows"]["held_out_labelled"]
    text = (
        f"The figures come from {counted(scored, 'row')} held out of training, "
        f"{_HELD_OUT[report['split']]}."
    )
    if skipped := report["rows_in_gap"]:
        text += f" Training also skipped {counted(skipped, 'row')} that may share their readings."
    if scored < _FEW_ROWS:
        text += " So few rows give only a rough idea."
    if report["weighted"]:
        text += " Errors count each row by its weight."
    if report["refit"]:
        text += (
            " They are for this recipe before it was trained again on all rows: what shipped has "
            "seen more, and has had no test of its own."
        )
    if report["unfamiliar"]:
        text += f" The model flagged {percent(report['unfamiliar'])} of the rows as unfamiliar."
    else:
        text += " The model flagged none of the rows as unfamiliar."
    if report["over_time"] is None:
        text += " No time column was given, so later data may do worse."
    return text
