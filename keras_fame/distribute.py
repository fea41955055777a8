"""Training one model on several machines. Needs the TensorFlow backend."""

import tensorflow as tf

from keras_fame._types import Nest

__all__ = ["MultiWorkerMirroredStrategy"]


class MultiWorkerMirroredStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    """TensorFlow's strategy of this name, mended so that Keras's `fit` and `evaluate` run under it.

    Keras asks the strategy for two reductions that the stock class refuses: the mean of a whole
    nested batch, of which it reads only shapes and types, and the mean of each scalar log along
    its first axis. This class answers both. Gradients, variables and data sharding are
    TensorFlow's, and the arguments are those of `tf.distribute.MultiWorkerMirroredStrategy`.

    Example:

    ```py
    strategy = keras_fame.distribute.MultiWorkerMirroredStrategy()  # reads TF_CONFIG
    keras.utils.set_random_seed(0)  # workers must shuffle alike to take disjoint rows
    with strategy.scope():
        model = build_and_compile()
    model.fit(x, y, batch_size=256, epochs=10)
    ```
    """

    def reduce(
        self, reduce_op: tf.distribute.ReduceOp | str, value: Nest, axis: int | None
    ) -> Nest:
        """Reduce `value` across replicas; of a nested batch, return this worker's first share."""
        if tf.nest.is_nested(value):
            # No true mean exists: a batch can hold booleans and strings, in shares of unequal size.
            return self.experimental_local_results(value)[0]
        if (
            axis == 0
            and tf.convert_to_tensor(self.experimental_local_results(value)[0]).shape == ()
        ):
            axis = None
        return super().reduce(reduce_op, value, axis)
