"""What `fit` prints: the phase by name, and of the logs only the few figures that matter."""

from typing import Any

import keras

from keras_fame.percolation._step import MEANS

_HIDDEN = {*MEANS, "loss", "phase", "open_gates", "aux_weight"}


class Progress(keras.callbacks.ProgbarLogger):
    """Keras's progress bar without the terms of the loss. The history keeps them all."""

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params({**params, "epochs": 1})  # Then Keras prints no heading of its own.
        self._epochs = params["epochs"]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_begin(epoch, logs)
        heading = f"Epoch {epoch + 1}/{self._epochs}: {self.model.phase.replace('_', '-')}"
        selected = self.model.selected_aux
        if len(selected) and self.model.phase != "pretraining":
            heading += f", {selected.sum()} of {len(selected)} gates open"
        if keras.config.is_interactive_logging_enabled():
            print(heading, flush=True)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        super().on_train_batch_end(batch, _shown(logs))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, _shown(logs))


def _shown(logs: dict[str, Any]) -> dict[str, Any]:
    """`loss` has other terms in each phase, so the loss on the labels stands in for it."""
    others = {k: v for k, v in logs.items() if k not in _HIDDEN and not k.startswith("gate/")}
    return {"task_loss": logs["task_loss"], **others}
