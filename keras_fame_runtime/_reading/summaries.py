"""Rows that sum up other rows, whatever they are called and wherever they stand.

A row is a summary if its numbers agree with those that other rows give, and that is too unlikely to
be chance. The evidence is counted in digits: 4 is one chance in 10,000.
"""

import itertools
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import quoted, warn
from keras_fame_runtime._reading.names import name_key
from keras_fame_runtime._reading.outline import Outline
from keras_fame_runtime._reading.text import is_blank

_ENOUGH_EVIDENCE = 4.0
_OWN_LABEL = 2.5  # The evidence in a label that sets a row apart.
_LEAST_ROWS = 6  # Without such a label: 1, 2, 3 is a sum too.
_LONGEST_BLOCK = 4_096
_EDGE_ROWS = 8
_WORDS = re.compile(r"(grand |sub-? ?)?(totals?|sum|mean|average|avg)[\W\d]*")


def without_summaries(
    cells: pd.DataFrame, decimal: str | None, known: Collection[str] = ()
) -> pd.DataFrame:
    """Leave them out with a warning, with the notes under the table. `known` texts are data."""
    if len(cells) < 3:
        return cells
    outline = Outline.of(cells, decimal, known)
    has_numbers, lone = ~np.isnan(outline.values).all(axis=1), outline.lone_labels()
    found = np.zeros(len(cells), bool)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # About empty columns.
        while len(more := _by_arithmetic(outline, np.flatnonzero(has_numbers & ~found), lone)):
            found[more] = True
        for edge in (np.arange(len(cells))[::-1], np.arange(len(cells))):
            inwards = edge[: min(_EDGE_ROWS, len(cells) - 2)]
            _extend_at_edge(cells, outline, inwards, found, known)
    if not found.any():
        return cells

    first, *others = cells.index[found]
    start = quoted(_filled(cells, int(found.argmax()))[0][1])
    rest = ", ".join(map(str, others[:8])) + f" and {len(others) - 8} more" * (len(others) > 8)
    likewise = f", and likewise row{'s' * (len(others) > 1)} {rest}" if others else ""
    warn(f"Leaving out row {first}, which starts with {start}, as a summary or note{likewise}.")
    return cells[~found]


@dataclass(frozen=True)
class _Agreement:
    """How each of some rows compares with the rows that it might sum up."""

    is_sum: np.ndarray
    in_most: np.ndarray
    in_all: np.ndarray
    evidence: np.ndarray


def _compare(
    outline: Outline,
    rows: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    statistics: Collection[np.ndarray] = (),
) -> _Agreement:
    """Compare rows with the sum, the mean and any other statistics of each one's block."""
    values, units, (low, high) = outline.values[rows], outline.units[rows], bounds
    telling = ~np.isnan(values) & (counts > 0) & ~((low == high) & (values == low))
    # The terms of a sum may be shown with fewer digits than they were added with.
    slack = np.minimum(units * np.sqrt(counts), np.abs(values) / 200)
    as_sum = telling & (values != 0) & (np.abs(values - sums) <= units * 0.501 + slack)
    nearest = np.fmin.reduce([np.abs(values - other) for other in (sums / counts, *statistics)])
    agrees = as_sum | (telling & (nearest <= units * 0.501))

    width = np.where(as_sum, np.maximum(units, 2 * np.abs(values - sums)), units)
    scale = np.where(as_sum, np.abs(values), (high - low) / 2)
    chance = np.clip(np.fmax(width / scale, outline.shares[rows]), 1e-9, 1)
    evidence = np.where(agrees, -np.log10(chance), 0).sum(axis=1)
    beyond = (as_sum & (np.abs(values) > 1.5 * np.fmax(high, -low))).any(axis=1)
    evidence += np.where(beyond, 1, -1) * np.log10(np.maximum(counts.max(axis=-1) / 2, 1))

    share = agrees.sum(axis=1) / np.maximum(telling.sum(axis=1), 1)
    is_sum = (as_sum.any(axis=1) & (share == 1)) | (beyond & (share >= 0.5))
    return _Agreement(is_sum, share > 0.5, share == 1, evidence)


def _by_arithmetic(outline: Outline, rows: np.ndarray, lone: np.ndarray) -> np.ndarray:
    """Some of these rows that sum up others, or none if there are none."""
    if len(rows) < 3:
        return rows[:0]
    for order, start in itertools.product((rows, rows[::-1]), range(3)):
        if len(found := _subtotals(outline, order[start:])):
            return found
    odd = lone[rows]
    at_edge = np.minimum.accumulate(odd) | np.minimum.accumulate(odd[::-1])[::-1]
    for apart in {mask.tobytes(): mask for mask in (odd & False, at_edge, odd)}.values():
        if (~apart).sum() >= 2 and len(found := _totals(outline, rows, ~apart, odd)):
            return np.union1d(found, rows[apart & at_edge])
    return rows[:0]


def _subtotals(outline: Outline, rows: np.ndarray) -> np.ndarray:
    """The rows that each sum up all those since the last."""
    ends: list[int] = []
    start, size, evidence, covered, all_sums = 0, 64, 0.0, 0, True
    while start + 1 < len(rows) and size <= _LONGEST_BLOCK:
        window = rows[start : start + size]
        above = outline.values[window[:-1]]
        sums, counts = np.nancumsum(above, axis=0), np.cumsum(~np.isnan(above), axis=0)
        bounds = np.fmin.accumulate(above), np.fmax.accumulate(above)
        agreement = _compare(outline, window[1:], sums, counts, bounds)
        hits = agreement.is_sum | agreement.in_all
        # A block of one row proves nothing, but may stand between others.
        hits[0] = bool(ends) and np.array_equal(above[0], outline.values[window[1]], equal_nan=True)
        if not hits.any():
            size = size * 8 if start + size < len(rows) else _LONGEST_BLOCK + 1
            continue
        if (hit := int(hits.argmax())) > 0:
            evidence, covered = evidence + agreement.evidence[hit], covered + hit + 1
            all_sums &= bool(agreement.is_sum[hit])
        ends.append(start + hit + 1)
        start, size = ends[-1] + 1, 64

    found = rows[ends]
    is_long = covered >= max(_LEAST_ROWS, (len(rows) - len(ends)) / 2)
    if ends and outline.stand_out(found) and (all_sums or is_long):
        is_summary = evidence + _OWN_LABEL >= _ENOUGH_EVIDENCE
    else:
        is_summary = all_sums and is_long and evidence >= _ENOUGH_EVIDENCE
    return found if is_summary else rows[:0]


def _totals(outline: Outline, rows: np.ndarray, in_body: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """The rows that sum up all others of the body."""
    body, is_whole = outline.values[rows[in_body]], in_body.all()
    candidates = slice(None) if is_whole else ~in_body
    sums, counts = np.nansum(body, axis=0), (~np.isnan(body)).sum(axis=0)
    low, high = np.nanmin(body, axis=0), np.nanmax(body, axis=0)
    statistics = []
    if is_whole:  # Each row is left out of its own block.
        sums, counts = sums - np.nan_to_num(body), counts - ~np.isnan(body)
        others = [np.where(body == bound, np.nan, body) for bound in (low, high)]
        low = np.where(body == low, np.fmin(np.nanmin(others[0], axis=0), high), low)
        high = np.where(body == high, np.fmax(np.nanmax(others[1], axis=0), low), high)
    elif len(body) >= _LEAST_ROWS:
        spreads = [np.nanstd(body, axis=0, ddof=ddof) for ddof in (0, 1)]
        statistics = [np.nanmedian(body, axis=0), *spreads, low, high, counts]
    agreement = _compare(outline, rows[candidates], sums, counts, (low, high), statistics)

    odd, position = odd[candidates], np.arange(len(rows))[candidates]
    at_edge = np.minimum(position, len(rows) - 1 - position) < (1 if is_whole else _EDGE_ROWS)
    # Few rows stand at an edge, so a match there is less likely to be chance.
    evidence = agreement.evidence + at_edge * np.log10(len(body) / 2)
    evidence += _OWN_LABEL * (odd & (at_edge | agreement.is_sum))
    # The middle row of a regular series is its mean, so a mean needs a name of its own.
    is_mean = (odd & at_edge & agreement.in_most) | (
        (odd | (outline.has_names & at_edge)) & agreement.in_all
    )
    is_likely = (agreement.is_sum | is_mean) & (odd | (len(body) > _LEAST_ROWS))
    return rows[candidates][is_likely & (evidence >= _ENOUGH_EVIDENCE)]


def _extend_at_edge(
    cells: pd.DataFrame,
    outline: Outline,
    inwards: np.ndarray,
    found: np.ndarray,
    known: Collection[str],
) -> None:
    """Add rows at an edge that are named as summaries, are notes, or stand apart beyond either."""
    lone, body = outline.lone_labels(), ~found
    body[[row for row in inwards if _is_named(cells, row, known)]] = False
    for depth, row in enumerate(inwards):
        if not (filled := _filled(cells, row)):
            return
        is_note = len(filled) == 1 and cells.shape[1] > 2 and " " in _text(filled[0][1], known)
        is_named = not body[row] and _may_sum_up(outline, row, body)
        if found[row] or is_named or (is_note and lone[row]):
            found[inwards[: depth + 1]] = True
        elif not (lone[row] or is_note):
            return


def _is_named(cells: pd.DataFrame, row: int, known: Collection[str]) -> bool:
    return any(
        _WORDS.fullmatch(name_key(_text(first, known))) and (cells.iloc[:, at] == first).sum() == 1
        for at, first in _filled(cells, row)[:1]
    )


def _may_sum_up(outline: Outline, row: int, body: np.ndarray) -> bool:
    """Whether most of a row's numbers bear out its name: "Average" is also a rating."""
    values, units, others = outline.values[row], outline.units[row], outline.values[body]
    if not len(others):
        return False
    sums, slack = np.nansum(others, axis=0), np.fmax(units * 0.501, np.nanstd(others, axis=0) / 50)
    fits = np.abs(values - np.nanmean(others, axis=0)) <= slack
    fits |= np.abs(values - sums) <= np.fmax(slack, np.abs(sums) / 50)
    if len(others) >= _LEAST_ROWS:  # The total of a table that has since lost or gained rows.
        fits |= np.abs(values) > 2 * np.nanmax(np.abs(others), axis=0)
    telling = ~np.isnan(values) & (np.nanmin(others, axis=0) < np.nanmax(others, axis=0))
    return not telling.any() or fits[telling].mean() > 0.5


def _text(cell: object, known: Collection[str]) -> str:
    return cell.strip() if isinstance(cell, str) and cell.strip() not in known else ""


def _filled(cells: pd.DataFrame, row: int) -> list[tuple[int, object]]:
    pairs = zip(cells.iloc[row], cells.iloc[row].notna(), strict=True)
    return [(at, cell) for at, (cell, there) in enumerate(pairs) if there and not is_blank(cell)]
