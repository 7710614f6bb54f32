"""JAX's and CuPy's arrays, through DLPack."""

import os

import pytest

import kiln

# JAX would otherwise take most of the GPU's memory.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

SOURCE = """
@kernel
def double(x: T[N], y: Out[U[N]], T: dtype, U: dtype = f32):
    for n in grid(tiles(N, 256)):
        y[n] = U(2 * x[n])
"""


@pytest.mark.parametrize(
    ("platform", "size"), [("cpu", 300), pytest.param("gpu", 1 << 24, marks=pytest.mark.gpu)]
)
def test_jax_gives_jax(platform, size):
    import jax
    import jax.numpy as jnp

    double = kiln.compile(SOURCE).double
    x = (jnp.arange(size, device=jax.devices(platform)[0]) % 100).astype(jnp.bfloat16)
    y, z = double(x), double(x + 1)
    assert isinstance(y, jax.Array)
    assert (y.dtype, y.device) == (jnp.float32, x.device)
    assert (y == 2 * x).all()
    assert (z == y + 2).all()
    with pytest.raises(kiln.Error, match="argument 'y': the kernel writes it, but it is read-only"):
        double(x, y)
    with pytest.warns(UserWarning), pytest.raises(kiln.Error, match="its library made i32"):
        double(x, U="i64")


@pytest.mark.gpu
def test_cupy_gives_cupy_in_its_current_stream():
    cupy = pytest.importorskip("cupy")
    double = kiln.compile(SOURCE).double
    x = cupy.zeros(1 << 26, cupy.float32)
    double(x[::2])
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(20):
            x += 1
        y = double(x[::2])
        assert isinstance(y, cupy.ndarray)
        assert y.min() == y.max() == 40
