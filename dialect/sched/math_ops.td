// Arithmetic that is quicker as one op than as its parts.

def Sched_ExpOp : Sched_Op<"exp", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "Two to the power of `(source * scales... - offset) * factor`";
  let description = [{
    Where a warp's offsets are all small, the exponent takes one fused multiply-add. Otherwise each
    step is rounded, so that an element whose rounded product equals its offset gives exactly 1.

    ```mlir
    %p = sched.exp %s, %top, %log2e, %scale : tensor<128x128xf32>
    ```
  }];
  let arguments = (ins StaticShapeTensorOf<[F32]>:$source, StaticShapeTensorOf<[F32]>:$offset,
                       StaticShapeTensorOf<[F32]>:$factor,
                       Variadic<StaticShapeTensorOf<[F32]>>:$scales);
  let results = (outs StaticShapeTensorOf<[F32]>:$result);
  let assemblyFormat = "$source `,` $offset `,` $factor (`,` $scales^)? attr-dict `:` type($result)";
}
