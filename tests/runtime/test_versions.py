"""How `update` and `restore` replace a folder's model, and what they refuse before training."""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from _keras_fame_cli import main, update
from _keras_fame_cli._replace import draft_for, put_in_place, recover
from keras_fame_runtime import Predictor

FIXTURES = Path(__file__).parents[1] / "fixtures/train_v2"
ROWS = pd.read_csv(FIXTURES / "rows.csv")

pytestmark = pytest.mark.filterwarnings("ignore::keras_fame_runtime.TableWarning")


def trained(path, name):
    """A fixture with a stand-in for its SavedModel, which these commands only copy."""
    folder = shutil.copytree(FIXTURES / name, path)
    (folder / "saved_model/1").mkdir(parents=True)
    manifest = json.loads((folder / "model.tflite.json").read_bytes()) | {"name": name}
    manifest["signatures"]["serving_default"]["inputs"] = {}
    (folder / "saved_model/1/manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture
def folder(tmp_path):
    (trained(tmp_path / "model", "regression") / "notes.txt").write_text("mine")
    return tmp_path / "model"


@pytest.fixture
def draft(tmp_path):
    return trained(tmp_path / "draft", "classification")


def replace_model(folder, source, keep=True):
    with draft_for(folder) as draft:
        return put_in_place(shutil.copytree(source, draft, dirs_exist_ok=True), folder, keep)


def content(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (path for path in files if not any(part.startswith(".") for part in path.parts))
    return {path.as_posix(): (folder / path).read_bytes() for path in shown}


def predicts(folder):
    return "classification" if Predictor(folder).predict(ROWS).shape[1] > 1 else "regression"


def served(folder):
    manifests = sorted(folder.glob("saved_model/*/manifest.json"))
    return [json.loads(path.read_text())["name"] for path in manifests]


def before_each_change(monkeypatch, action):
    def hooked(change):
        return lambda *arguments, **options: (action(), change(*arguments, **options))[1]

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, hooked(getattr(os, name)))


def test_the_earlier_model_is_kept_whole_and_restored_as_the_next_version(folder, draft):
    before = content(folder)
    assert replace_model(folder, draft) == folder / "earlier/1"
    assert content(folder / "earlier/1") | {"notes.txt": b"mine"} == before
    assert (predicts(folder), predicts(folder / "earlier/1")) == ("classification", "regression")

    assert main(["restore", str(folder)]) == 0
    assert content(folder).items() >= before.items()
    assert served(folder) == ["regression", "classification", "regression"]

    assert main(["restore", str(folder), "--version=2"]) == 0
    assert predicts(folder) == served(folder)[-1] == "classification"


def test_wherever_a_run_is_killed_the_folder_holds_one_whole_model(folder, draft, tmp_path):
    before, states = content(folder), []
    with pytest.MonkeyPatch.context() as patch:
        before_each_change(
            patch, lambda: states.append(shutil.copytree(folder, tmp_path / str(len(states))))
        )
        replace_model(folder, draft)

    assert {len(served(state)) for state in states} == {1, 2}
    assert any(content(state) != before for state in states if len(served(state)) == 1)
    for state in states:
        assert predicts(state) == served(state)[-1]
        recover(state)
        assert content(state) == (before if len(served(state)) == 1 else content(folder))


@pytest.mark.parametrize("has_version", [True, False])
def test_wherever_an_overwrite_is_killed_the_folder_holds_one_whole_model(
    folder, draft, tmp_path, has_version
):
    replace_model(folder, trained(tmp_path / "first", "regression"))  # Now it has a list.
    if not has_version:
        shutil.rmtree(draft / "saved_model")
        shutil.rmtree(folder / "saved_model")
    before, states = content(folder), []
    with pytest.MonkeyPatch.context() as patch:
        before_each_change(
            patch, lambda: states.append(shutil.copytree(folder, tmp_path / str(len(states))))
        )
        assert replace_model(folder, draft, keep=False) is None

    assert predicts(folder) == "classification"
    assert len(states) > 8
    for state in states:
        is_old = predicts(state) == "regression"
        recover(state)
        assert content(state) == (before if is_old else content(folder))


@pytest.mark.parametrize("reads", range(4))
def test_a_reader_that_a_replacement_overtakes_opens_the_new_model(
    folder, draft, monkeypatch, reads
):
    read_bytes, count = Path.read_bytes, itertools.count()

    def overtaken(path):
        if next(count) == reads:
            replace_model(folder, draft)
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", overtaken)
    assert predicts(folder) == "classification"


@pytest.mark.skipif(os.name != "posix", reason="it has no modes")
def test_private_files_stay_private_in_every_copy(folder, draft):
    def modes():
        paths = [*folder.rglob("[!.]*"), folder / ".files.json"]
        shown = (
            x for x in paths if x.name != "notes.txt" and "earlier" not in (x.name, x.parent.name)
        )
        return {(x.name if x.is_file() else "/", x.stat().st_mode & 0o777) for x in shown}

    for path in folder.rglob("*"):
        path.chmod(0o750 if path.is_dir() else 0o600 if path.name == "table.json" else 0o640)
    (draft / "model.onnx").write_text("new")
    replace_model(folder, draft)
    assert main(["restore", str(folder)]) == 0

    strictest = {"table.json", "model.onnx", ".files.json"}
    for name, mode in modes():
        assert mode == (0o750 if name == "/" else 0o600 if name in strictest else 0o640), name


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("changes", [0, 1, 4, 8])
def test_a_run_that_fails_changes_nothing(folder, draft, monkeypatch, changes, error):
    before, left = content(folder), iter(range(changes, -99, -1))

    def fail_once():
        if next(left) == 0:
            raise error("no room")

    before_each_change(monkeypatch, fail_once)
    with pytest.raises(error, match="no room"):
        replace_model(folder, draft)
    assert content(folder) == before


def test_restore_names_what_it_lacks(folder, draft, capsys):
    def refusal(*flags):
        before = content(folder)
        assert main(["restore", str(folder), *flags]) == 1
        assert content(folder) == before
        return capsys.readouterr().err

    assert "has no earlier model" in refusal()
    replace_model(folder, draft)
    assert "has no version 5. Choose among 1." in refusal("--version=5")
    shutil.rmtree(folder / "earlier/1/saved_model")
    assert "has lost its saved_model" in refusal()
    (folder / "earlier/1/model.tflite").write_bytes(b"cut")
    assert "model.tflite" in refusal()


def test_a_model_whose_saved_model_was_deleted_is_not_restored_with_anothers(folder, draft, capsys):
    replace_model(folder, draft)
    shutil.rmtree(folder / "saved_model/2")
    assert main(["restore", str(folder)]) == 0

    assert main(["restore", str(folder)]) == 1
    assert "comes from another training" in capsys.readouterr().err
    assert predicts(folder) == served(folder)[-1] == "regression"


def test_restoring_onnx_files_needs_no_onnx(folder, draft, monkeypatch):
    (folder / "model.onnx").write_text("first")
    shutil.copy(folder / "model.tflite.json", folder / "model.onnx.json")
    replace_model(folder, draft)
    monkeypatch.setitem(sys.modules, "tf2onnx", None)

    assert main(["restore", str(folder)]) == 0
    assert (folder / "model.onnx").read_text() == "first"


class TestUpdateBeforeItTrains:
    @pytest.fixture(autouse=True)
    def _stop_at_training(self, tmp_path, monkeypatch, capfd):
        def fit_into(_, tables, options, *__):
            self.tables, self.options = tables, options
            raise ValueError("It trains.")

        def messages(rows, name="log", **how):
            folder = trained(tmp_path / "model", name)
            before = content(folder)
            rows.to_csv(tmp_path / "new.csv", index=False, **how)
            assert main(["update", str(folder), str(tmp_path / "new.csv")]) == 1
            assert content(folder) == before
            return capfd.readouterr().err

        monkeypatch.setattr(update, "fit_into", fit_into)
        self.messages, self.rows = messages, pd.read_csv(FIXTURES / "log_rows.csv")

    def test_takes_the_stored_roles_flags_and_inputs_from_a_file_of_another_form(self):
        rows = self.rows.iloc[::-1, ::-1].rename(columns=str.upper).assign(extra=self.rows.index)
        said = self.messages(rows, sep=";", decimal=",")

        [table] = self.tables
        assert table.main.columns.tolist() == [
            f"{name}{lag}" for lag in ("", "_lag1", "_lag3") for name in ("flow", "mode", "level")
        ]
        assert table.main["flow"].min() > 0  # The code -999 is a gap, as in training.
        assert (table.target.name, *table.aux) == ("level", "level_ahead1")
        assert (table.history.horizon, table.history.step) == (2, 3600)
        assert self.options == {"steps": 200, "tune": 0, "random_state": 7}
        assert "The readings in between are auxiliary columns" in said
        assert "Leaving out 'extra', which the earlier model does not take" in said
        assert f"has {len(rows)} rows, and the earlier model learnt from 400" in said

    def test_refuses_a_table_without_an_input(self):
        assert "no column 'flow'" in self.messages(self.rows.drop(columns="flow"))

    def test_refuses_an_empty_input(self):
        assert "takes 'flow', but no row has a value" in self.messages(self.rows.assign(flow=None))

    def test_refuses_a_folder_of_the_first_release(self):
        assert "did not record its roles" in self.messages(self.rows, "../train_v1/regression")
