import pytest
import tensorflow as tf


@pytest.fixture(scope="module")
def eager():
    """For runs of a few steps, where tracing would take far longer than the steps themselves."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)
