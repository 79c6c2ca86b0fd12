"""a * x + y for one-dimensional JAX arrays."""

import jax.numpy as jnp
import layered_demo


def axpy(a, x, y, on_gpu=False):
    return jnp.asarray(layered_demo.axpy(a, x.tolist(), y.tolist(), on_gpu))
