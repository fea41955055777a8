"""Models of several families, taught by the auxiliary columns and weighed on unseen rows.

1. *Teachers* learn the labels from the main columns, the selected auxiliary ones, or both. Their
   stack answers for every row that has auxiliary values.
2. *Pupils* learn those answers from the main columns of all these rows.
3. The pupils' stack is the committee's answer. Without a teacher, it is that of the same families
   on the labels.

Both steps are repeated for each fold without its rows, so that what is out of fold stays unseen.
"""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from keras_fame.tabular._training import members
from keras_fame.tabular._training.envelope import Envelope
from keras_fame.tabular._training.families import guest_name
from keras_fame.tabular._training.gaussian_process import sparse_linear
from keras_fame.tabular._training.members import MANY_LABELS, Examples, Member
from keras_fame.tabular._training.out_of_fold import OutOfFold, stack
from keras_fame.tabular._training.rows import FOLDS, Rows
from keras_fame_runtime.internal import warn

TAUGHT = ", taught"
"""What a pupil's name ends in."""

_LABEL_SHARE = 0.3
"""How much of a labelled row's lesson is its label. The rest is the teacher's answer."""
_TRUE_STACK_SHARE = 0.3
"""The pupils are weighed against the labels, and against the teacher's many steadier answers."""
_LEAST_ROWS = 4


class View(NamedTuple):
    """Features for every row. The other fields say of each what `Examples` does."""

    x: np.ndarray
    sources: np.ndarray
    is_reading: np.ndarray
    is_aux: np.ndarray

    def beside(self, other: "View") -> "View":
        other = other._replace(sources=other.sources + self.sources.max() + 1)
        return View(*(np.concatenate(parts, axis=-1) for parts in zip(self, other, strict=True)))


class Lesson(NamedTuple):
    """For each split, what to learn for every row. Rows of weight 0 are left out."""

    answers: Sequence[np.ndarray]
    weights: np.ndarray


class _Role(enum.Flag):
    TEACHER = enum.auto()
    """Answers for the training rows."""
    FINAL = enum.auto()
    """Answers for the queries."""


class _Seat(NamedTuple):
    name: str
    member: Member
    view: View
    lesson: Lesson
    role: _Role


class _Votes(NamedTuple):
    by_split: np.ndarray
    """Each split's model on all rows if it teaches, and otherwise on the held-out ones."""
    answers: np.ndarray
    """The mean of those models on the queries."""


@dataclass(frozen=True)
class Committee:
    """What the members said.

    Attributes:
        members: Each one's answers for the labelled rows that it did not see.
        weights: Each one's weight, in the same order.
        answers: Each one's answers for the queries, `[members, queries, outputs]`.
    """

    members: Mapping[str, OutOfFold]
    weights: np.ndarray
    answers: np.ndarray

    def unseen(self) -> OutOfFold:
        parts = list(self.members.values())
        return parts[0].answering(np.tensordot(self.weights, [p.answers for p in parts], 1))

    def answer(self) -> np.ndarray:
        return np.tensordot(self.weights, self.answers, 1)


class Sitting:
    """One committee's work on one set of rows.

    Args:
        rows: The rows to learn from.
        queries: Features of the rows that the committee is to answer for.
        families: The built-in members, by name.
        estimators: Further members, by name.
    """

    def __init__(
        self,
        rows: Rows,
        queries: np.ndarray,
        families: Mapping[str, Member],
        estimators: Mapping[str, Any],
        n_jobs: int | None,
        seed: int,
        progress: Callable[[float], None],
    ) -> None:
        self._progress = progress
        self.rows, self.queries, self.n_jobs, self.seed = rows, queries, n_jobs, seed
        self.labels = int(rows.has_label.sum())
        self.families = dict(families)
        self.guests = {guest_name(name): members.seated(each) for name, each in estimators.items()}
        self.held_out = rows.validation_parts()
        # Five models that each miss a fifth are as good as one that saw all. A single one is not.
        self.splits = [~rows.apart_from(part) for part in self.held_out]
        self.refits = len(self.held_out) == 1 and not rows.can_spare_a_fold
        self.splits += [np.zeros(len(rows), bool)] * self.refits
        self.truth = Lesson([rows.truth] * len(self.splits), rows.weights * rows.has_label)
        self._warned: set[str] = set()

    def convene(self, main: View, aux: View | None, measured: np.ndarray) -> Committee:
        """`measured` is the share of the auxiliary columns that each row has."""
        rows, labels = self.rows, self.truth
        if aux is None:
            seats = self._seats(self.families | self.guests, main, labels, _Role.FINAL)
            return self._weighed(self._vote(seats))

        # With few rows to teach on, the families that learn from labels alone may do better.
        stay = (~rows.has_label & (measured > 0)).sum() < self.labels
        both = {**self.families, **self.guests, "linear": sparse_linear}
        del both["average"]
        aux_only = {name: both[name] for name in ("linear", "Gaussian process")}
        either, on_main, joint = _Role.TEACHER | _Role.FINAL, self.families, main.beside(aux)
        if rows.has_plenty:  # The teachers on both can then ignore useless columns themselves.
            on_main, aux_only = {}, {}
        votes = self._vote(
            self._seats(on_main, main, labels, either if stay else _Role.TEACHER)
            + self._seats(self.guests, main, labels, either)
            + self._seats(both, joint, labels, _Role.TEACHER, " with aux")
            + self._seats(aux_only, aux, labels, _Role.TEACHER, " on aux")
        )
        weights = stack([self._unseen(each, labels) for each in votes.values()], self.seed)
        taught = np.tensordot(weights, [each.by_split for each in votes.values()], 1)
        known = rows.has_label[:, None]
        lesson = Lesson(
            list(np.where(known, _LABEL_SHARE * rows.truth + (1 - _LABEL_SHARE) * taught, taught)),
            rows.weights * np.where(rows.has_label, 1, measured),
        )
        pupils = {name: member for name, member in self.families.items() if name != "average"}
        is_scarce = self.labels < MANY_LABELS  # Many labels teach the others what this would add.
        detour = {"linear through aux": members.through_aux} if is_scarce else {}
        # An envelope would let a held-out row's auxiliary values move its main ones.
        unheld = joint._replace(is_reading=np.zeros_like(joint.is_reading))
        final = {name: each for name, each in votes.items() if len(each.answers)}
        final |= self._vote(
            self._seats({"average": members.average}, main, labels, _Role.FINAL)
            + self._seats(pupils, main, lesson, _Role.FINAL, TAUGHT)
            + self._seats(detour, unheld, labels, _Role.FINAL, TAUGHT)
        )
        return self._weighed(
            final, Lesson(list(np.where(known, rows.truth, taught)), lesson.weights)
        )

    def _seats(
        self, chosen: Mapping[str, Member], view: View, lesson: Lesson, role: _Role, title: str = ""
    ) -> list[_Seat]:
        return [_Seat(name + title, member, view, lesson, role) for name, member in chosen.items()]

    def _vote(self, seats: list[_Seat]) -> dict[str, _Votes]:
        """Fit every seat on every split, and leave out those that fail."""

        def wanted(seat: _Seat, number: int) -> np.ndarray:
            if _Role.TEACHER in seat.role:
                return np.ones(len(self.rows), bool)
            return self.held_out[number] if number < len(self.held_out) else self.splits[number]

        def jobs() -> Iterator[Any]:
            for done, seat in enumerate(seats):
                self._progress(done / len(seats))
                for number in range(len(self.splits)):
                    is_asked = _Role.FINAL in seat.role and (number == 1 or not self.refits)
                    yield delayed(_attempt)(
                        seat.member,
                        self._examples(seat, number),
                        seat.view.x,
                        ~self.splits[number],
                        wanted(seat, number),
                        self.queries if is_asked else None,
                    )

        with threadpool_limits(1, "blas"):
            results = iter(Parallel(self.n_jobs, prefer="threads")(jobs()))
        votes = {}
        for seat in seats:
            parts = [next(results) for _ in self.splits]
            if failure := next((part for part in parts if isinstance(part, str)), None):
                self._leave_out(seat.name, failure)
                continue
            answers = [part[1] for part in parts if part[1] is not None]
            mean = np.mean(answers, axis=0) if answers else np.zeros(0)
            votes[seat.name] = _Votes(np.array([part[0] for part in parts]), mean)
        return votes

    def _examples(self, seat: _Seat, number: int) -> Examples:
        rows, view = self.rows, seat.view
        used = (seat.lesson.weights > 0) & ~self.splits[number]
        return Examples(
            rows.task,
            view.x[used],
            seat.lesson.answers[number][used],
            seat.lesson.weights[used],
            rows.folds[used] * FOLDS // max(rows.fold_count, FOLDS),
            view.sources,
            view.is_reading,
            view.is_aux,
            self.labels,
            self.seed + number,
            None if rows.targets is None else rows.targets[used],
        )

    def _leave_out(self, name: str, cause: str) -> None:
        if cause not in self._warned:
            warn(f"The committee leaves out its member {name!r}: {cause}.")
        self._warned.add(cause)

    def _unseen(self, votes: _Votes, lesson: Lesson) -> OutOfFold:
        parts = [np.flatnonzero(part & (lesson.weights > 0)) for part in self.held_out]
        rows = np.concatenate(parts)
        answers, truth = (
            np.concatenate([values[number][part] for number, part in enumerate(parts)])
            for values in (votes.by_split, lesson.answers)
        )
        return OutOfFold(self.rows.task, rows, answers, truth, lesson.weights[rows])

    def _weighed(self, votes: Mapping[str, _Votes], taught: Lesson | None = None) -> Committee:
        unseen = {name: self._unseen(each, self.truth) for name, each in votes.items()}
        weights = stack(list(unseen.values()), self.seed)
        if taught is not None:
            steady = stack([self._unseen(each, taught) for each in votes.values()], self.seed)
            weights = _TRUE_STACK_SHARE * weights + (1 - _TRUE_STACK_SHARE) * steady
        return Committee(unseen, weights, np.array([each.answers for each in votes.values()]))


def _attempt(
    member: Member,
    examples: Examples,
    rows: np.ndarray,
    seen: np.ndarray,
    wanted: np.ndarray,
    queries: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray | None] | str:
    """Return a member's answers for the wanted rows and any queries, or why there are none.

    Its envelope is that of all `seen` rows, labelled or not, since the served model flags by those.
    """

    def checked(x: np.ndarray) -> np.ndarray:
        answers = np.asarray(answer(envelope.held(x)), "float32")
        answers = answers.reshape(len(x), examples.task.outputs)
        if not np.isfinite(answers).all():
            raise ValueError("it predicts NaN or infinity")
        return answers

    try:
        answer = (member if len(examples.x) >= _LEAST_ROWS else members.average)(examples)
        envelope = Envelope(rows[seen], examples.is_reading)
        by_row = np.zeros((len(rows), examples.task.outputs), "float32")
        if wanted.any():
            by_row[wanted] = checked(rows[wanted])
        return by_row, None if queries is None else checked(queries)
    except members.TooCostlyError as error:
        return str(error)
    except Exception as error:  # A user's estimator may raise anything.
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
