"""Time ReLax's `VanillaCF` on the task's dnn. `compare_release.py --relax-python PYTHON` runs this script.

python benchmarks/relax_job.py TASK_DIRECTORY ROWS_FILE REPEAT_COUNT

It overwrites ROWS_FILE, a .npy array, with the counterfactuals, and prints the times as JSON. jax-relax 0.2.9
runs in a separate Python 3.11 environment, with the libraries of its release date:

uv pip install --exclude-newer 2025-02-13 jax-relax==0.2.9 fastcore nbdev
"""

import json
import os
import sys

import numpy as np
from timing import time_warm_calls


def main() -> None:
    task_directory, rows_path, repeat_count = sys.argv[1:]
    os.environ.update(KERAS_BACKEND="jax", TQDM_DISABLE="1")
    sys.dont_write_bytecode = True
    sys.path.insert(0, task_directory)
    import heloc_task
    import jax
    import jax.numpy as jnp
    from relax.methods import VanillaCF

    task, X, method = heloc_task.load("dnn"), np.load(rows_path), VanillaCF()

    def predict_probabilities(rows: jax.Array) -> jax.Array:
        positive = task.predict(rows, xp=jnp)
        return jnp.stack([1 - positive, positive], axis=1)

    def generate_row(row: jax.Array) -> jax.Array:
        return method.generate_cf(row, pred_fn=predict_probabilities, y_target=jnp.array([[0.0, 1.0]]))

    generate_rows = jax.jit(jax.vmap(generate_row))
    times, counterfactual = time_warm_calls(lambda: np.asarray(generate_rows(X)), int(repeat_count))
    np.save(rows_path, counterfactual)
    print("\n" + json.dumps(times))


if __name__ == "__main__":
    main()
