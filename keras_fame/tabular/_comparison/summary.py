"""The verdict without its jargon, for the person who decides."""

from collections.abc import Sequence

from keras_fame.comparison.internal import (
    FEW_OBSERVATIONS,
    Losses,
    Verdict,
    counted,
    named,
    percent,
)
from keras_fame.tabular._comparison.kind import Kind, Report
from keras_fame.tabular._comparison.verdict import LIKENESSES, SIMPLER

_FEW_ROWS = 30
_SIMPLE = {
    "linear": "a linear formula",
    "boosting": "standard decision trees",
    "guess": "one answer for every row",
}
_HELD_OUT = {"random": "drawn at random", "time": "the latest in time"}


def summary(report: Report, verdict: Verdict, kind: Kind, aux: Sequence[str]) -> dict[str, str]:
    """Sentences on `quality`, `aux` if there are any, `simpler`, `shipped`, `basis`."""
    return {
        "quality": kind.quality(report, _against_guessing(verdict)),
        **({"aux": _aux(verdict, kind, aux)} if aux else {}),
        "simpler": _simpler(verdict, kind),
        "shipped": _shipped(report, aux),
        "basis": _basis(report),
    }


def _against_guessing(verdict: Verdict) -> str:
    pair = verdict.best, "guess"
    return {
        "better": "only slightly better" if verdict.losses.is_slight(*pair) else "clearly better",
        "worse": "worse",
        "same": "no better",
        "unclear": "not clearly better",
    }[verdict.losses.standing(*pair)]


def _aux(verdict: Verdict, kind: Kind, names: Sequence[str]) -> str:
    losses, pair = verdict.losses, (verdict.terms.aux, "no_aux")
    opening = {
        "better": "Only just." if losses.is_slight(*pair) else "Yes.",
        "worse": "No.",
        "same": "No.",
        "unclear": "This test cannot tell.",
    }["unclear" if verdict.objection else losses.standing(*pair)]
    ending = {
        None: _ending(verdict, *pair),
        "shuffled_aux": "but shuffled columns, which say nothing, may do as well.",
        "guess": "but still no lower than that of guessing.",
    }[verdict.objection]
    return (
        f"{opening} With {named(*names)} to learn from, the {kind.error_words} was "
        f"{_than(losses, *pair)} without, {ending}"
    )


def _simpler(verdict: Verdict, kind: Kind) -> str:
    losses, pair = verdict.losses, (verdict.rival(SIMPLER), verdict.best)
    refusal = "No." if verdict.shows_in_mistakes(*pair) else "Perhaps, for the first choice alone."
    opening = {
        "better": "Yes, and better.",
        "worse": "Nearly." if losses.is_slight(*pair) else refusal,
        "same": "Yes.",
        "unclear": "Perhaps.",
    }[losses.standing(*pair)]
    return (
        f"{opening} With {_SIMPLE[pair[0]]}, the strongest of {len(SIMPLER)} that were tried, "
        f"the {kind.error_words} was {_than(losses, *pair)} this model's, {_ending(verdict, *pair)}"
    )


def _ending(verdict: Verdict, model: str, reference: str) -> str:
    """What a difference amounts to."""
    if verdict.losses.difference(model, reference).low is None:
        return "but the held-out rows are too few or too alike to rule out luck."
    standing = verdict.losses.standing(model, reference)
    if standing in ("same", "unclear"):
        return "which is too little to matter." if standing == "same" else "which could be luck."
    if verdict.shows_in_mistakes(model, reference):
        return "more than luck explains."
    return "more than luck explains. The share of wrong first choices does not confirm that."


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
    return text + LIKENESSES[report["in_effect"]]


def _basis(report: Report) -> str:
    scored, groups = report["rows"]["held_out_labelled"], report["held_out_groups"]
    how = f"in {counted(groups, 'whole group')}" if groups else _HELD_OUT[report["split"]]
    text = f"The figures come from {counted(scored, 'row')} held out of training, {how}."
    if skipped := report["rows_in_gap"]:
        text += f" Training also skipped {counted(skipped, 'row')} that may share their readings."
    if scored < _FEW_ROWS:
        text += " So few rows give only a rough idea."
    elif groups and groups < FEW_OBSERVATIONS:
        text += " So few groups give only a rough idea of the next one."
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
