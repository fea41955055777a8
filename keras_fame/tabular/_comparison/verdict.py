"""Differences between models on the same held-out rows, and what they allow one to say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import stats

from keras_fame.tabular._comparison.wording import figure, named

TITLES = {
    "percolated": "the network with auxiliary columns",
    "no_aux": "the network without auxiliary columns",
    "shuffled_aux": "the network with shuffled auxiliary columns",
    "linear": "a linear model",
    "boosting": "gradient boosting",
    "guess": "a constant guess",
}
LIKENESSES = {
    None: "",
    "linear": " In effect it is a linear model: on the held-out rows the two answer almost alike.",
    "average": " In effect it is the average: it gives every held-out row almost the same answer.",
}


@dataclass(frozen=True)
class Difference:
    """One model's error minus another's, with a 95 % interval if the rows allow one."""

    value: float
    low: float | None
    high: float | None

    @property
    def is_gain(self) -> bool:
        return self.high is not None and self.high < 0

    @property
    def is_loss(self) -> bool:
        return self.low is not None and self.low > 0

    @property
    def standing(self) -> str:
        return "better" if self.is_gain else "worse" if self.is_loss else "unclear"


@dataclass(frozen=True)
class Losses:
    """Each model's loss on each held-out row.

    Attributes:
        metric: `"RMSE"`, `"log loss"` or `"error rate"`.
        by_model: Squared errors, log losses, or 1 for each wrong label.
        clusters: Rows with one value may err together, and so count as one observation.
        weights: One for each row, with mean 1.
    """

    metric: str
    by_model: Mapping[str, np.ndarray]
    clusters: np.ndarray
    weights: np.ndarray | float = 1.0

    def error(self, model: str) -> float:
        return self._mean(model) ** 0.5 if self.metric == "RMSE" else self._mean(model)

    def difference(self, model: str, reference: str) -> Difference:
        """A paired t interval with cluster-robust variance, by the delta method for the RMSE."""
        value = self.error(model) - self.error(reference)
        influence = self._influence(model) - self._influence(reference)
        sums = np.bincount(np.unique(self.clusters, return_inverse=True)[1], influence)
        count = len(sums)
        # Models that agree on every held-out row need not agree on the next one.
        if count < 2 or not influence.any():
            return Difference(value, None, None)
        standard_error = np.sqrt(count / (count - 1) * np.sum(sums**2)) / len(influence)
        margin = float(stats.t.ppf(0.975, count - 1) * standard_error)
        return Difference(value, value - margin, value + margin)

    def take(self, rows: np.ndarray) -> Self | None:
        """Those rows' losses, unless none of them has any weight."""
        weights = np.broadcast_to(self.weights, self.clusters.shape)[rows]
        if not weights.any():
            return None
        by_model = {name: values[rows] for name, values in self.by_model.items()}
        return type(self)(self.metric, by_model, self.clusters[rows], weights / weights.mean())

    def _mean(self, model: str) -> float:
        return max(float(np.mean(self.weights * self.by_model[model])), 0.0)

    def _influence(self, model: str) -> np.ndarray:
        centred = self.weights * (self.by_model[model] - self._mean(model))
        return centred / (2 * self.error(model) or 1) if self.metric == "RMSE" else centred


def best_network(losses: Losses) -> str:
    """Keep the auxiliary columns unless they did worse by half the interval's margin.

    The committee has already weighed them on all training rows, which a few held-out ones should
    not overrule by luck.
    """
    if "percolated" not in losses.by_model:
        return "no_aux"
    difference = losses.difference("percolated", "no_aux")
    margin = 0.0 if difference.high is None else difference.high - difference.value
    return "no_aux" if difference.value > margin / 2 else "percolated"


def best_simple(losses: Losses) -> str:
    return min("linear", "boosting", key=losses.error)


def aux_effect(losses: Losses) -> str:
    """A gain counts only if it also stands against the control, whose columns say nothing."""
    against_none = losses.difference("percolated", "no_aux")
    if against_none.is_gain and losses.difference("percolated", "shuffled_aux").is_gain:
        return "helped"
    return "hurt" if against_none.is_loss else "unclear"


def aux_sentence(losses: Losses, targets: Sequence[str] = ()) -> str:
    """`targets` are the other targets among the auxiliary columns."""
    opening = {
        "helped": "The auxiliary columns helped",
        "hurt": "The auxiliary columns hurt",
        "unclear": "There is no clear evidence that the auxiliary columns helped",
    }[aux_effect(losses)]
    sentence = (
        f"{opening}: the held-out {losses.metric} was {_error(losses, 'percolated')} with them and "
        f"{_error(losses, 'no_aux')} without ({_difference(losses, 'percolated', 'no_aux')})"
    )
    if aux_effect(losses) == "unclear" and losses.difference("percolated", "no_aux").is_gain:
        control = _error(losses, "shuffled_aux")
        sentence += f", but it was not clearly below the {control} of the same columns shuffled"
    if targets:
        sentence += f". They include the target{'s' * (len(targets) > 1)} {named(*targets)}"
    return sentence + "."


def simpler_sentence(losses: Losses, network: str) -> str:
    simple = best_simple(losses)
    opening = {
        "better": "A simpler model would do better",
        "worse": "A simpler model would do worse",
        "unclear": "A simpler model may do as well",
    }[losses.difference(simple, network).standing]
    return (
        f"{opening}: the {losses.metric} was {_error(losses, simple)} for {TITLES[simple]} and "
        f"{_error(losses, network)} for the network ({_difference(losses, simple, network)})."
    )


def guess_sentence(losses: Losses, mistakes: Losses, network: str) -> str:
    opening = {
        "better": "The model beats",
        "worse": "The model does worse than",
        "unclear": "The model does not clearly beat",
    }[losses.difference(network, "guess").standing]
    figures = [
        f"{each.metric} {_error(each, network)} against {_error(each, 'guess')}"
        for each in {losses.metric: losses, mistakes.metric: mistakes}.values()
    ]
    return f"{opening} a constant guess: {', '.join(figures)}."


def shipped_sentence(report: Mapping[str, Any]) -> str:
    members = [each for each in report["committee"] if each["weight"] >= 0.1][:3]
    voices = "; ".join(f"{each['member']} {each['weight']:.0%}" for each in members)
    trained = "with" if report["aux_used"] else "without"
    unused = report["gates"] and not report["aux_used"]
    return (
        f"What ships is one network of {report['weights']:,} weights, trained {trained} auxiliary "
        f"columns to copy a committee{f' ({voices})' if voices else ''}."
        + (" Training was offered them, and did not use them." if unused else "")
        + LIKENESSES[report["in_effect"]]
    )


def _error(losses: Losses, model: str) -> str:
    return figure(losses.error(model), losses.metric)


def _difference(losses: Losses, model: str, reference: str) -> str:
    difference = losses.difference(model, reference)
    unit = " points" if losses.metric == "error rate" else ""
    text = f"difference {figure(difference.value, losses.metric, True)}{unit}"
    if difference.low is None or difference.high is None:
        return f"{text}; the held-out rows allow no interval"
    low, high = (figure(end, losses.metric, True) for end in (difference.low, difference.high))
    return f"{text}, 95% interval {low} to {high}"
