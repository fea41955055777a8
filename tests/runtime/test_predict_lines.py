"""`predict` writes one line of CSV for each row, or says which get none."""

import csv
import io
from pathlib import Path

import pytest

from _keras_fame_cli import main

FOLDER = Path(__file__).parents[1] / "fixtures/train_v2/regression"
HEADER = "note,Flow (m³/h),site,running,day\n"


@pytest.fixture
def predict(tmp_path, capfdbinary):
    def predict(notes, *flags, end=""):
        flows = [5210.5, 4890.1, 5003.7, 5330.2]
        rows = [f"{x},{flow},north,true,2024-05-01\n" for x, flow in zip(notes, flows, strict=True)]
        (tmp_path / "new.csv").write_bytes("".join([HEADER, *rows, end]).encode())
        assert main(["predict", str(FOLDER), str(tmp_path / "new.csv"), *flags]) == 0
        out, err = (stream.decode() for stream in capfdbinary.readouterr())
        return list(csv.reader(io.StringIO(out, newline="")))[1:], err

    return predict


def test_a_last_row_that_is_rated_average_gets_its_prediction(predict):
    assert predict(["Good", "Poor", "Good", "Average"]) == predict("abcd")


def test_empty_cells_under_the_table_are_named_and_an_empty_line_is_not(predict):
    lines, quiet = predict("abcd", end="\n")
    same, warned = predict("abcd", end=",,,,\n,,,,\n")

    assert (len(lines), same) == (4, lines)
    assert "Empty rows" not in quiet
    assert "Empty rows, first row 6, get no line" in warned


def test_line_breaks_in_kept_cells_stay_within_them(predict):
    notes = ["x\r=1+1", "y\n=2", "z\r\n", "plain"]
    lines, _ = predict([f'"{note}"' for note in notes], "--keep=note")

    assert lines == [[note, *line] for note, line in zip(notes, predict("abcd")[0], strict=True)]
