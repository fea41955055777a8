"""Which of the built-in families a table's committee seats."""

from keras_fame.tabular._training import members
from keras_fame.tabular._training.components import Components
from keras_fame.tabular._training.gaussian_process import gaussian_process
from keras_fame.tabular._training.log_scale import long_tails, on_log_scale
from keras_fame.tabular._training.members import MANY_LABELS, Member
from keras_fame.tabular._training.rows import Rows

_ALWAYS: dict[str, Member] = {
    "average": members.average,
    "linear": members.linear,
    "Gaussian process": gaussian_process,
    "extra trees": members.extra_trees,
}
_BOOSTING, _ON_LOG_SCALE, _ON_COMPONENTS = "boosting", "log-scale process", "component process"
_TAKEN = (*_ALWAYS, _BOOSTING, _ON_LOG_SCALE, _ON_COMPONENTS, "network")


def families_for(rows: Rows, components: Components | None) -> dict[str, Member]:
    families, labels = dict(_ALWAYS), rows.truth[rows.has_label]
    if len(labels) >= MANY_LABELS:  # With few labels it adds nothing to the extra trees.
        families[_BOOSTING] = members.boosting
    if not rows.task.is_coarse and (tails := long_tails(labels)).any():
        families[_ON_LOG_SCALE] = on_log_scale(gaussian_process, tails)
    if components is not None:
        families[_ON_COMPONENTS] = components.shown_to(gaussian_process)
    return families


def guest_name(name: str) -> str:
    """The name under which a user's estimator sits."""
    return f"{name} (yours)" if name in _TAKEN else name
