"""Prints the words of the language that standard input lacks."""

import re
import sys

WORDS = """
    bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 e4m3 e5m2 Out InOut const dtype tune None
    grid tiles span range reversed start stop valid sm_count scratch zeroed
    if elif else while for break continue def lambda return import assert print and or not
    warps cluster persistent overlap stages
    load store fill mask zip atomic_add atomic_max atomic_min atomic_cas acq_rel
    zeros full arange inf nan random where minimum maximum abs cdiv next_pow2 floor ceil fma
    sqrt rsqrt exp exp2 log log2 tanh sigmoid erf sin cos bitcast
    sum max min argmax argmin any all cumsum take sort descending topk histogram keepdims
    T permute reshape broadcast_to concat stack dot tf32 fast sparse_dot unpack u4 i4 e2m1
    reduce scan reverse initial identity cumprod cummax cummin prod mean tril triu flip zeros_like
    round trunc sign clip fmin fmax isnan isinf isfinite log1p expm1 softplus atan2 mulhi popcount
    atomic_and atomic_or atomic_xor atomic_xchg e8m0 tf32x3
    random_bits uniform randint normal dropout_mask
"""

for word in sorted(set(WORDS.split()) - set(re.findall(r"\w+", sys.stdin.read()))):
    print(word)
