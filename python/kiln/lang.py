"""The names that a `@kiln.kernel` function is written with. docs/language.md has their rules.

Import them by name, or as in `import kiln.lang as kl`. Those that Python has too, such as `sum` and
`range`, need no import; outside a kernel they remain Python's own.
"""

# The bodies are in the compiler.
# mypy: disable-error-code="empty-body"
# ruff: noqa: E741

import builtins
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

from ._symbols import Symbol as Symbol
from ._symbols import Word, builtin

Tile: TypeAlias = Any
"""An immutable array whose shape is constant, or a number."""
Scalar: TypeAlias = Any
"""A number, or a tile with no axes."""
Tensor: TypeAlias = Any
"""An array in memory, which subscripts load from and store to."""
Span: TypeAlias = Any
"""A run of consecutive indices, with `start`, `stop`, `size` and `valid`."""
DType: TypeAlias = Any
Flag: TypeAlias = builtins.bool
Axis: TypeAlias = int | tuple[int, ...] | None
Extents: TypeAlias = int | tuple[int, ...]
Order: TypeAlias = Literal["relaxed", "acq_rel"]
Precision: TypeAlias = Literal["tf32", "tf32x3", "fast"] | None

# Signatures

Out: Any = Word("Out")
"""`y: Out[f32[M]]` is a tensor to write. A call that leaves it out allocates it, as zeros."""
InOut: Any = Word("InOut")
"""`z: InOut[f32[M]]` is a tensor to read and write, which the caller provides."""
const: Any = Word("const")
"""`B: const` is fixed when compiling. Each value gets its own variant."""
dtype: Any = Word("dtype")
"""`T: dtype` is an element type, taken from a tensor such as `x: T[M]`."""
auto: Any = Word("auto")
"""As the default of a `const`: Kiln chooses the value for each size of call."""

# Sizes, and stand-ins for parameters that a signature names. For a longer name: `heads = Symbol()`.
A: Any = Symbol()
B: Any = Symbol()
C: Any = Symbol()
D: Any = Symbol()
E: Any = Symbol()
F: Any = Symbol()
G: Any = Symbol()
H: Any = Symbol()
I: Any = Symbol()
J: Any = Symbol()
K: Any = Symbol()
L: Any = Symbol()
M: Any = Symbol()
N: Any = Symbol()
O: Any = Symbol()
P: Any = Symbol()
Q: Any = Symbol()
R: Any = Symbol()
S: Any = Symbol()
T: Any = Symbol()
U: Any = Symbol()
V: Any = Symbol()
W: Any = Symbol()
X: Any = Symbol()
Y: Any = Symbol()
Z: Any = Symbol()

# Element types. `f32[M, N]` is a tensor, `f32` a scalar, and `f32(x)` a cast.
bool: Any = Word("bool")
i8: Any = Word("i8")
i16: Any = Word("i16")
i32: Any = Word("i32")
i64: Any = Word("i64")
u8: Any = Word("u8")
u16: Any = Word("u16")
u32: Any = Word("u32")
u64: Any = Word("u64")
f16: Any = Word("f16")
bf16: Any = Word("bf16")
f32: Any = Word("f32")
f64: Any = Word("f64")
e4m3: Any = Word("e4m3")
"""PyTorch's `float8_e4m3fn`."""
e5m2: Any = Word("e5m2")
"""PyTorch's `float8_e5m2`."""
e8m0: Any = Word("e8m0")
"""A power of two: PyTorch's `float8_e8m0fnu`."""

inf: Any = float("inf")
nan: Any = float("nan")
sm_count: Any = Word("sm_count")
"""The number of multiprocessors."""


# Host code and loops


@builtin
def grid(
    *axes: Any,
    warps: int | None = None,
    cluster: int | None = None,
    persistent: Flag | None = None,
    overlap: Flag | None = None,
    split: int | Flag | None = None,
) -> Iterable[Any]:
    """Launches a program for each combination of the axes: counts, `range`s or `tiles`."""


@builtin
def tiles(*bounds: Scalar, stages: int | None = None) -> Sequence[Span]:
    """`tiles(stop, size)` or `tiles(start, stop, size)`: the spans that cover a range."""


@builtin
def span(start: Scalar, size: int, stop: Scalar | None = None) -> Span:
    """`size` consecutive indices from `start`. Those from `stop` on are absent."""


@builtin
def range(*bounds: Scalar, stages: int | None = None) -> Sequence[Scalar]:
    """Python's `range`, as a loop at run time. `stages` is the depth of its pipeline."""


@builtin
def unroll(sequence: Iterable[Any]) -> tuple[Any, ...]:
    """A constant range as a tuple, so that a loop over it is unrolled."""


@builtin
def scratch(T: DType, *shape: Scalar, zeroed: Flag = False) -> Tensor:
    """A tensor that passes results from one grid to the next."""


@builtin
def tune(*candidates: Any) -> Any:
    """As the default of a `const`: the values that `kiln.tune` tries. The first is the default."""


# Memory


@builtin
def load(place: Tile, fill: Scalar | None = None, mask: Tile | None = None) -> Tile:
    """`load(x[m, n])` reads `fill` out of bounds and where `mask` is false."""


@builtin
def store(place: Tile, value: Tile, mask: Tile | None = None) -> None:
    """`store(y[m, n], value)` skips the elements where `mask` is false."""


@builtin
def atomic_add(
    place: Tile, value: Tile, mask: Tile | None = None, order: Order = "relaxed"
) -> Tile:
    """Adds to each element, atomically. Gives the old values."""


@builtin
def atomic_max(
    place: Tile, value: Tile, mask: Tile | None = None, order: Order = "relaxed"
) -> Tile:
    """Raises each element to `value`, atomically. Gives the old values."""


@builtin
def atomic_min(
    place: Tile, value: Tile, mask: Tile | None = None, order: Order = "relaxed"
) -> Tile:
    """Lowers each element to `value`, atomically. Gives the old values."""


@builtin
def atomic_and(
    place: Tile, value: Tile, mask: Tile | None = None, order: Order = "relaxed"
) -> Tile:
    """Applies `&` to each element, atomically. Gives the old values."""


@builtin
def atomic_or(place: Tile, value: Tile, mask: Tile | None = None, order: Order = "relaxed") -> Tile:
    """Applies `|` to each element, atomically. Gives the old values."""


@builtin
def atomic_xor(
    place: Tile, value: Tile, mask: Tile | None = None, order: Order = "relaxed"
) -> Tile:
    """Applies `^` to each element, atomically. Gives the old values."""


@builtin
def atomic_xchg(
    place: Tile, value: Tile, mask: Tile | None = None, order: Order = "relaxed"
) -> Tile:
    """Replaces each element, atomically. Gives the old values."""


@builtin
def atomic_cas(
    place: Tile, expected: Tile, value: Tile, mask: Tile | None = None, order: Order = "relaxed"
) -> Tile:
    """Stores `value` where it finds `expected`, atomically. Gives the old values."""


# Making tiles


@builtin
def zeros(T: DType, *shape: Extents) -> Tile:
    """A tile of zeros."""


@builtin
def zeros_like(x: Tile, dtype: DType | None = None) -> Tile:
    """Zeros in the shape of `x`."""


@builtin
def full(T: DType, value: Scalar, *shape: Extents) -> Tile:
    """A tile of one value."""


@builtin
def arange(n: Scalar, stop: Scalar | None = None) -> Tile:
    """The `i64` values below `n`, or from `n` up to `stop`."""


@builtin
def random(seed: Tile, counter: Tile) -> Tile:
    """An `f32` in [0, 1) for each pair of integers, from a whole Philox block."""


@builtin
def random_bits(seed: Tile, counter: Tile) -> Tile:
    """A uniform `u32`. Two neighbouring counters share a Philox block."""


@builtin
def uniform(seed: Tile, counter: Tile) -> Tile:
    """A uniform `f32` in [0, 1)."""


@builtin
def normal(seed: Tile, counter: Tile) -> Tile:
    """A standard normal `f32`."""


@builtin
def randint(seed: Tile, counter: Tile, low: Tile, high: Tile) -> Tile:
    """A uniform `i64` from `low` up to `high`, which is left out."""


@builtin
def dropout_mask(seed: Tile, counter: Tile, p: Tile) -> Tile:
    """True for the elements that are kept: each is false with probability `p`."""


# Element by element


@builtin
def where(condition: Tile, a: Tile, b: Tile) -> Tile:
    """`a` where the condition holds, and `b` elsewhere."""


@builtin
def minimum(a: Tile, b: Tile) -> Tile:
    """The lesser, or NaN if either is."""


@builtin
def maximum(a: Tile, b: Tile) -> Tile:
    """The greater, or NaN if either is."""


@builtin
def fmin(a: Tile, b: Tile) -> Tile:
    """The lesser, skipping a NaN."""


@builtin
def fmax(a: Tile, b: Tile) -> Tile:
    """The greater, skipping a NaN."""


@builtin
def mulhi(a: Tile, b: Tile) -> Tile:
    """The high half of the full product of two integers."""


@builtin
def clip(x: Tile, low: Tile | None = None, high: Tile | None = None) -> Tile:
    """`x`, held between the bounds."""


@builtin
def cdiv(a: Tile, b: Tile) -> Tile:
    """`a / b` on integers, rounded up. Python can call it too."""
    return -(-a // b) if b else 0


@builtin
def next_pow2(x: Tile) -> Tile:
    """The least power of two that is not below `x`. Python can call it too."""
    return 1 << (x - 1).bit_length() if x > 1 else 1


@builtin
def fma(a: Tile, b: Tile, c: Tile) -> Tile:
    """`a * b + c`, rounded once."""


@builtin
def atan2(y: Tile, x: Tile) -> Tile:
    """The angle of the point (x, y), from -pi to pi."""


@builtin
def abs(x: Tile) -> Tile:
    """The magnitude."""


@builtin
def sign(x: Tile) -> Tile:
    """-1, 0 or 1."""


@builtin
def floor(x: Tile) -> Tile:
    """Rounds down."""


@builtin
def ceil(x: Tile) -> Tile:
    """Rounds up."""


@builtin
def trunc(x: Tile) -> Tile:
    """Rounds towards zero."""


@builtin
def round(x: Tile) -> Tile:
    """Rounds to the nearest whole number, with ties to even."""


@builtin
def sqrt(x: Tile) -> Tile:
    """The square root."""


@builtin
def rsqrt(x: Tile) -> Tile:
    """`1 / sqrt(x)`."""


@builtin
def exp(x: Tile) -> Tile:
    """`e ** x`."""


@builtin
def exp2(x: Tile) -> Tile:
    """`2 ** x`."""


@builtin
def expm1(x: Tile) -> Tile:
    """`exp(x) - 1`, accurate near zero."""


@builtin
def log(x: Tile) -> Tile:
    """The natural logarithm."""


@builtin
def log2(x: Tile) -> Tile:
    """The logarithm to base 2."""


@builtin
def log1p(x: Tile) -> Tile:
    """`log(1 + x)`, accurate near zero."""


@builtin
def tanh(x: Tile) -> Tile:
    """The hyperbolic tangent."""


@builtin
def sigmoid(x: Tile) -> Tile:
    """`1 / (1 + exp(-x))`."""


@builtin
def softplus(x: Tile) -> Tile:
    """`log(1 + exp(x))`, without overflow."""


@builtin
def erf(x: Tile) -> Tile:
    """The error function."""


@builtin
def sin(x: Tile) -> Tile:
    """The sine of an angle in radians."""


@builtin
def cos(x: Tile) -> Tile:
    """The cosine of an angle in radians."""


@builtin
def isnan(x: Tile) -> Tile:
    """Whether it is NaN."""


@builtin
def isinf(x: Tile) -> Tile:
    """Whether it is infinite."""


@builtin
def isfinite(x: Tile) -> Tile:
    """Whether it is neither infinite nor NaN."""


@builtin
def popcount(x: Tile) -> Tile:
    """How many bits are set."""


@builtin
def bitcast(x: Tile, T: DType) -> Tile:
    """The same bits as another type."""


@builtin
def unpack(bytes: Tile, format: Literal["u4", "i4", "e2m1"], T: DType) -> Tile:
    """Two numbers from each byte, the low four bits first, which doubles the last axis."""


# Along an axis


@builtin
def sum(x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """The sum, in at least 32 bits."""


@builtin
def prod(x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """The product, in the type that `sum` gives."""


@builtin
def mean(x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """The mean of the elements that are present."""


@builtin
def any(x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """Whether any element is true."""


@builtin
def all(x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """Whether every element is true."""


@builtin
def argmax(x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """The first index of the greatest element."""


@builtin
def argmin(x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """The first index of the least element."""


@builtin
def max(*x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """The greatest element of a tile, or of several scalars."""


@builtin
def min(*x: Tile, axis: Axis = None, keepdims: Flag = False) -> Tile:
    """The least element of a tile, or of several scalars."""


@builtin
def cumsum(x: Tile, axis: int | None = None) -> Tile:
    """Running sums."""


@builtin
def cumprod(x: Tile, axis: int | None = None, reverse: Flag = False) -> Tile:
    """Running products."""


@builtin
def cummax(x: Tile, axis: int | None = None, reverse: Flag = False) -> Tile:
    """Running maxima."""


@builtin
def cummin(x: Tile, axis: int | None = None, reverse: Flag = False) -> Tile:
    """Running minima."""


@builtin
def reduce(
    combine: Callable[..., Any],
    x: Tile,
    axis: Axis = None,
    keepdims: Flag = False,
    initial: Any = None,
    identity: Any = None,
) -> Tile:
    """Reduces a tile, or a tuple of tiles, with an associative function."""


@builtin
def scan(
    combine: Callable[..., Any],
    x: Tile,
    axis: int | None = None,
    reverse: Flag = False,
    initial: Any = None,
    identity: Any = None,
) -> Tile:
    """The running results of `reduce`."""


@builtin
def histogram(x: Tile, bins: int, mask: Tile | None = None, axis: int | None = None) -> Tile:
    """`i64` counts of the integers from 0 to `bins - 1`."""


@builtin
def sort(x: Tile, axis: int = -1, descending: Flag = False) -> tuple[Tile, Tile]:
    """The values in order, and their indices."""


@builtin
def topk(x: Tile, k: int, axis: int = -1) -> tuple[Tile, Tile]:
    """The `k` greatest values in descending order, and their indices."""


@builtin
def take(x: Tile, index: Tile, axis: int | None = None) -> Tile:
    """NumPy's `take_along_axis` if `index` has the rank of `x`, and otherwise its `take`."""


# Shapes


@builtin
def permute(x: Tile, *axes: Extents) -> Tile:
    """The axes in another order."""


@builtin
def reshape(x: Tile, *shape: Extents) -> Tile:
    """The same elements, in row-major order, in another shape."""


@builtin
def broadcast_to(x: Tile, *shape: Extents) -> Tile:
    """Repeats a tile to fill a shape."""


@builtin
def concat(*tiles: Any, axis: int = 0) -> Tile:
    """Joins tiles along one of their axes."""


@builtin
def stack(*tiles: Any, axis: int = 0) -> Tile:
    """Joins tiles along a new axis."""


@builtin
def flip(x: Tile, axis: Axis = None) -> Tile:
    """Reverses an axis, or all of them."""


@builtin
def tril(x: Tile, k: Scalar = 0) -> Tile:
    """Zeros above the `k`th diagonal of the last two axes."""


@builtin
def triu(x: Tile, k: Scalar = 0) -> Tile:
    """Zeros below the `k`th diagonal of the last two axes."""


# Matrix products


@builtin
def dot(a: Tile, b: Tile, precision: Precision = None) -> Tile:
    """`a @ b`, summed in `f32`, `f64` or `i32`."""


@builtin
def sparse_dot(values: Tile, metadata: Tile, b: Tile, precision: Precision = None) -> Tile:
    """`dot(a, b)` for an `a` with at most two non-zeros in each group of four."""
