"""The committee with the percolated network in its seat: everything that teaches the student."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from keras_fame.tabular._training.committee import Committee
from keras_fame.tabular._training.families import guest_name
from keras_fame.tabular._training.network import Network
from keras_fame.tabular._training.out_of_fold import OutOfFold, share_of
from keras_fame.tabular._training.rows import Rows

_NETWORK_PRIORS = (0.1, 0.3)
"""Its weight before validation: from the labels alone, and with unlabelled rows to learn from."""


@dataclass(frozen=True)
class Panel:
    """The committee's calibrated answers, and the network's weight beside them.

    Attributes:
        unseen: The committee's answers for labelled rows that it did not see.
        answers: Those for the queries.
        network_unseen: The network's answers for the labelled rows that it did not see, if any.
        share: The network's weight.
    """

    committee: Committee
    unseen: OutOfFold
    answers: np.ndarray
    network: Network
    network_unseen: OutOfFold | None
    share: float

    @classmethod
    def of(cls, committee: Committee, network: Network, rows: Rows, held_out: np.ndarray) -> Self:
        unseen = committee.unseen()
        calibrated = rows.task.calibration(unseen.answers, unseen.truth, unseen.weights)
        unseen = unseen.answering(calibrated(unseen.answers))
        own, share = None, 0.0
        if held_out.any():
            others = unseen.take(held_out[unseen.rows])
            own = others.answering(network.predict(rows.features[others.rows]))
            can_teach = rows.task.teaches_itself or network.selected_aux.any()
            prior = _NETWORK_PRIORS[bool(can_teach and not rows.has_label.all())]
            share = share_of(own, others, prior, trust=0.5 if rows.is_ordered else 1)
        return cls(committee, unseen, calibrated(committee.answer()), network, own, share)

    def unseen_together(self) -> OutOfFold:
        """`unseen` with the network in its seat.

        If that was validated on only some of the rows, the committee's errors stand in, raised
        for each output by as much as the network raised them there.
        """
        own, others = self.network_unseen, self.unseen
        if own is None:
            return others
        alone = others.take(np.isin(others.rows, own.rows))
        together = alone.answering((1 - self.share) * alone.answers + self.share * own.answers)
        if len(own.rows) == len(others.rows):
            return together
        factor = np.fmax(together.typical_miss() / (alone.typical_miss() + 1e-9), 1)
        return replace(others, truth=others.answers + factor * (others.truth - others.answers))

    def weight_of(self, guests: Iterable[str]) -> float:
        return float(self.roll()["weight"].reindex(list(map(guest_name, guests))).sum())

    def explained(self) -> float:
        """The share of a constant guess's loss that the committee removes."""
        guess = self.committee.members["average"]
        return float(1 - self.unseen.losses().mean() / (guess.losses().mean() + 1e-30))

    def loss_of(self, network: Network, rows: Rows) -> float:
        """A network's mean loss on the scored rows, whether or not it has seen them."""
        scored = self.unseen.answering(network.predict(rows.features[self.unseen.rows]))
        return float(np.average(scored.losses(), weights=scored.weights))

    def answer(self, queries: np.ndarray) -> np.ndarray:
        own = self.network.predict(queries) if self.share else 0
        return ((1 - self.share) * self.answers + self.share * own).astype("float32")

    def roll(self) -> pd.DataFrame:
        """A row for each member, the weightiest first."""
        weights = (1 - self.share) * self.committee.weights
        seats = list(zip(self.committee.members.items(), weights, strict=True))
        if self.network_unseen is not None:
            seats.append((("network", self.network_unseen), self.share))
        entries = [(name, own.error(), weight, len(own.rows)) for (name, own), weight in seats]
        table = pd.DataFrame(entries, columns=["member", "error", "weight", "scored_rows"])
        return table.set_index("member").sort_values("weight", ascending=False, kind="stable")
