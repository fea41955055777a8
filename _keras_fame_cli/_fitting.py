"""What `train` and `update` share: from tables that have been read to a folder of files."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from keras_fame_runtime.internal import TrainingTable


def prepared(tables: "list[TrainingTable]", guessed_task: bool) -> "list[TrainingTable]":
    """Check and describe the whole table, so that a mistake is reported before Keras loads."""
    import pyarrow

    from keras_fame_runtime.internal import check_together, kind_of, quoted, with_each_other

    given, main, aux = tables, tables[0].main, tables[0].aux
    check_together(tables := with_each_other(tables))
    pyarrow.default_memory_pool().release_unused()  # It would keep the room of the file's text.
    kinds = Counter(kind_of(values) for _, values in main.items())
    columns = (
        f"Main columns: {', '.join(f'{count} {kind}' for kind, count in kinds.most_common())}. "
        f"Auxiliary columns: {0 if aux is None else aux.shape[1]}"
    )

    def task(table: "TrainingTable") -> str:
        classes = f"classification, {table.target.nunique()} classes"
        hint = " (--task overrides)" if guessed_task else ""
        return f"Task: {classes if table.classify else 'regression'}{hint}."

    def names(table: "TrainingTable") -> list[str]:
        return [] if table.aux is None else list(table.aux.columns)

    if len(tables) == 1:
        labelled = f"{tables[0].target.count():,} with a target"
        lines = [f"Read {len(main):,} rows, {labelled}. {columns}. {task(tables[0])}"]
    else:
        lines = [f"Read {len(main):,} rows. {columns}."]
        for table, alone in zip(tables, given, strict=True):
            line = f"  {quoted(table.target.name)} is in {table.target.count():,}. {task(table)}"
            others = [name for name in names(table) if name not in names(alone)]
            lines.append(f"{line} It also learns from {quoted(*others)}." if others else line)
    print(*lines, *_about_the_log(tables), sep="\n", file=sys.stderr)
    return tables


def fit_into(
    folder: Path, tables: "list[TrainingTable]", options: Mapping[str, Any], onnx: bool, source: str
) -> str:
    """Train with these parameters of the estimators, write all files, and return the verdict."""
    from keras_fame.tabular import Comparison, FaMeClassifier, FaMeRegressor, compare
    from keras_fame.tabular.internal import joint_verdict, publish, write_reports
    from keras_fame_runtime.internal import for_each_target, quoted

    names, history = [str(table.target.name) for table in tables], tables[0].history
    options = {**options, "verbose": 1, "gap": history.gap() if history else 0}

    def compared(position: int) -> Comparison:
        table = tables[position]
        if len(tables) > 1:
            print(
                f"Target {position + 1} of {len(tables)}: {quoted(names[position])}",
                file=sys.stderr,
            )
        found = compare(
            (FaMeClassifier if table.classify else FaMeRegressor)(**options),
            table.main,
            table.target,
            table.aux,
            groups=table.groups,
            time=table.time,
            sample_weight=table.weights,
        )
        return cast(Comparison, found)

    comparisons = for_each_target(names, compared)
    print("Exporting and verifying the model", file=sys.stderr)
    publish(comparisons, tables, folder, onnx=onnx)
    ahead = f" {history.ahead()}" if history and history.horizon else ""
    write_reports(comparisons, folder, f"Predicting {', '.join(names)}{ahead} from {source}")
    return joint_verdict(comparisons)


def _about_the_log(tables: "list[TrainingTable]") -> Iterator[str]:
    from keras_fame_runtime.internal import quoted

    table = tables[0]
    if table.roles.group is not None and table.roles.time is not None:
        yield (
            "The units run side by side, so the latest rows of all are held out. For the error on "
            "a new unit, leave out --time."
            if table.groups is None
            else "The units follow one another, so the latest ones are held out whole."
        )
    if not (history := table.history):
        return
    if history.time:
        unit = "" if history.in_seconds else f" in {quoted(*history.time)}"
        yield f"A step is {history.span(1)}{unit}."
    else:
        yield "Without --time, rows are taken to be in order and one step apart."
    if history.lags:
        yield f"Of the main columns, {len(history.lagged()):,} are lags."
    if present := [x.target.name for x in tables if x.target.name in x.main]:
        yield (
            f"The model looks {history.ahead()}, and takes the present "
            f"{quoted(*present)}. If production lacks that, also pass it to --aux."
        )
