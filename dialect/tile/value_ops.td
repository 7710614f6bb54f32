// Pure operations on tiles.

class Tile_IntegerOp<string mnemonic>
    : Tile_Op<mnemonic, [Pure, Elementwise, SameOperandsAndResultType]> {
  let arguments = (ins Tile_Integers:$lhs, Tile_Integers:$rhs, UnitAttr:$is_unsigned);
  let results = (outs Tile_Integers:$result);
  let assemblyFormat = "(`unsigned` $is_unsigned^)? $lhs `,` $rhs attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Tile_FloorDivOp : Tile_IntegerOp<"floordiv"> {
  let summary = "Integer division, rounded down";
  let description = "Division by zero gives zero, and overflow wraps.";
}

def Tile_CeilDivOp : Tile_IntegerOp<"ceildiv"> {
  let summary = "Integer division, rounded up";
  let description = "Division by zero gives zero, and overflow wraps.";
}

def Tile_ModOp : Tile_Op<"mod", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "The remainder with the sign of the divisor";
  let description = "Takes integers or floats. An integer remainder by zero is zero.";
  let arguments = (ins Tile_Value:$lhs, Tile_Value:$rhs, UnitAttr:$is_unsigned);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "(`unsigned` $is_unsigned^)? $lhs `,` $rhs attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Tile_ShlOp : Tile_IntegerOp<"shl"> {
  let summary = "Shift left";
  let description = "An amount that is negative, or the width or more, shifts everything out.";
}

def Tile_ShrOp : Tile_IntegerOp<"shr"> {
  let summary = "Shift right, keeping the sign unless `unsigned`";
  let description = "An amount that is negative, or the width or more, shifts everything out.";
}

class Tile_UnaryOp<string mnemonic>
    : Tile_Op<mnemonic, [Pure, Elementwise, SameOperandsAndResultType]> {
  let arguments = (ins Tile_Value:$source);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Tile_NextPow2Op : Tile_UnaryOp<"next_pow2"> {
  let summary = "The least power of two that is not below a signed integer";
  let description = "1 for anything below 2. Overflow wraps.";
}

def Tile_Exp2Op : Tile_UnaryOp<"exp2"> {
  let summary = "Two to a power";
  let description = "Unlike `math.exp2`, it flushes results that are subnormal in `f32` to zero.";
}

def Tile_CastOp : Tile_Op<"cast", [Pure, Elementwise]> {
  let summary = "Converts to or from a float";
  let description = [{
    To a float it rounds once, to nearest even; to fp8 it also saturates and keeps NaN. To an
    integer it truncates and saturates, with NaN as zero. `unsigned` describes the integer side,
    which is never `i1`. Casts between integers are `arith` ops.

    ```mlir
    %h = tile.cast %x : tensor<64xf32> to tensor<64xbf16>
    ```
  }];
  let arguments = (ins Tile_Value:$source, UnitAttr:$is_unsigned);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "(`unsigned` $is_unsigned^)? $source attr-dict `:` type($source) `to` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Tile_DecodeOp : Tile_Op<"decode", [Pure, Elementwise, AllTypesMatch<["bytes", "shift"]>]> {
  let summary = "The number in one half of each byte";
  let description = [{
    Reads the low four bits where `shift` is 0, and the high four where it is 4; its other bits are
    ignored. The result is `f16`, `bf16` or, for the integer formats, `i8`.

    ```mlir
    %w = tile.decode e2m1 %bytes, %shift : tensor<64x32x2xi8> to tensor<64x32x2xbf16>
    ```
  }];
  let arguments = (ins Tile_Nibble:$format, StaticShapeTensorOf<[I8]>:$bytes,
                       StaticShapeTensorOf<[I8]>:$shift);
  let results = (outs StaticShapeTensorOf<[I8, F16, BF16]>:$result);
  let assemblyFormat = "$format $bytes `,` $shift attr-dict `:` type($bytes) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "The indices 0, 1, 2, ...";
  let description = "`%i = tile.iota : tensor<128xi64>`";
  let results = (outs 1DTensorOf<[I64]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

class Tile_ShapeOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [Pure, SameOperandsAndResultElementType]> {
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_ShapeOp<"broadcast"> {
  let summary = "Adds axes and repeats elements";
  let description = [{
    Source axis `i` becomes result axis `axes[i]`, and `axes` increases. A source extent equals the
    result's or is 1. A scalar has no axes.

    ```mlir
    %t = tile.broadcast %rows [0] : tensor<128xf32> to tensor<128x64xf32>
    ```
  }];
  let arguments = (ins Tile_Value:$source, DenseI64ArrayAttr:$axes);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source $axes attr-dict `:` type($source) `to` type($result)";
  let hasFolder = 1;
}

def Tile_PermuteOp : Tile_ShapeOp<"permute"> {
  let summary = "Reorders axes";
  let description = [{
    Result axis `i` is source axis `order[i]`.

    ```mlir
    %t = tile.permute %b [1, 0] : tensor<256x64xbf16> to tensor<64x256xbf16>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, DenseI64ArrayAttr:$order);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source $order attr-dict `:` type($source) `to` type($result)";
  let hasFolder = 1;
}

def Tile_ReshapeOp : Tile_ShapeOp<"reshape"> {
  let summary = "Gives the same elements, in row-major order, another shape";
  let description = [{
    A tile of one element reshapes to a scalar.

    ```mlir
    %t = tile.reshape %x : tensor<8x256xf32> to tensor<8x2x128xf32>
    ```
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasFolder = 1;
}

def Tile_SliceOp : Tile_ShapeOp<"slice"> {
  let summary = "Takes evenly spaced elements";
  let description = [{
    Along each axis, result index `i` is source index `starts + i * steps`. A step may be negative.

    ```mlir
    %odd = tile.slice %x from [0, 1] step [1, 2] : tensor<8x64xf32> to tensor<8x32xf32>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source `from` $starts `step` $steps attr-dict `:` type($source) `to` type($result)";
}

def Tile_ConcatOp : Tile_ShapeOp<"concat"> {
  let summary = "Joins tiles along an axis";
  let description = "`%t = tile.concat %x, %y axis 0 : tensor<3xf32>, tensor<5xf32> to tensor<8xf32>`";
  let arguments = (ins Variadic<Tile_Tile>:$sources, I64Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$sources `axis` $axis attr-dict `:` type($sources) `to` type($result)";
}

def Tile_ReduceOp : Tile_ShapeOp<"reduce"> {
  let summary = "Combines the elements along an axis, which is dropped";
  let description = [{
    In any order. On floats, `max` and `min` propagate NaN.

    ```mlir
    %top = tile.reduce max %s axis 1 : tensor<128x64xf32> to tensor<128xf32>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_Tile:$source, I64Attr:$axis);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$combiner $source `axis` $axis attr-dict `:` type($source) `to` type($result)";
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, SameOperandsAndResultType]> {
  let summary = "Running sums along an axis, each including its own element";
  let description = "`%t = tile.scan %x axis 0 : tensor<256xi64>`";
  let arguments = (ins Tile_Tile:$source, I64Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source `axis` $axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_SweepOp : Tile_Op<"sweep", [Pure, IsolatedFromAbove, AttrSizedOperandSegments]> {
  let summary = "A reduction or a scan of several tiles, with a combiner of its own";
  let description = [{
    The sources have one shape, and their elements at one position make an item. The region takes
    two items, the earlier first, and then the `captures`, and yields one item. It holds only
    arithmetic on scalars. It has to be associative but need not commute: items are grouped in any
    way and never reordered. With `reverse`, the higher index is the earlier.

    The results are the total of each line along `axis`, which is dropped. With `running` they are,
    at each position, the total up to and including it. `initial` is an item before each line.

    With `masked`, the last source is not part of the items: where it is false, there is no item.
    The last result is then whether a total has any. Where it has none, it is zero.

    ```mlir
    %p, %h = tile.sweep running (%a, %x : tensor<512xf32>, tensor<512xf32>) axis 0
        to tensor<512xf32>, tensor<512xf32> {
    ^bb0(%a0: f32, %x0: f32, %a1: f32, %x1: f32):
      %a2 = arith.mulf %a0, %a1 : f32
      %x2 = math.fma %x0, %a1, %x1 : f32
      tile.yield %a2, %x2 : f32, f32
    }
    ```

    Tiles whose layout gives each warp a range of the axis take two sweeps. One that is `per_warp`
    keeps the axis, with a total for each warp that has any of it. A running one takes those as
    `totals`, with every thread holding all of them along the axis.
  }];
  let arguments = (ins Variadic<Tile_Tile>:$sources, Variadic<Tile_Value>:$initial,
                       Variadic<Tile_Scalar>:$captures, Variadic<Tile_Tile>:$totals, I64Attr:$axis,
                       UnitAttr:$running, UnitAttr:$reverse, UnitAttr:$masked, UnitAttr:$per_warp);
  let results = (outs Variadic<Tile_Value>:$results);
  let regions = (region SizedRegion<1>:$combiner);
  let assemblyFormat = [{
    (`running` $running^)? (`reverse` $reverse^)? (`masked` $masked^)? (`per_warp` $per_warp^)?
    ` ` `(` $sources `:` type($sources) `)` (`initial` `(` $initial^ `:` type($initial) `)`)?
    (`captures` `(` $captures^ `:` type($captures) `)`)?
    (`totals` `(` $totals^ `:` type($totals) `)`)? `axis` $axis attr-dict `to` type($results) $combiner
  }];
  let extraClassDeclaration = [{
    /// How many elements make an item.
    size_t getWidth() { return getSources().size() - getMasked(); }
  }];
  let hasRegionVerifier = 1;
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, HasParent<"SweepOp">]> {
  let summary = "The item that a combiner gives";
  let description = "`tile.yield %value, %index : f32, i64`";
  let arguments = (ins Variadic<Tile_Scalar>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Tile_TakeOp : Tile_Op<"take", [Pure, AllElementTypesMatch<["source", "result"]>,
                                   AllShapesMatch<["index", "result"]>]> {
  let summary = "Picks elements along an axis by a tile of indices";
  let description = [{
    The other axes of `index` match the source's. An index out of range gives zero.

    ```mlir
    %t = tile.take %x[%i] axis 1 : tensor<4x256xf32>, tensor<4x8xi64> to tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, StaticShapeTensorOf<[I64]>:$index, I64Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source `` `[` $index `]` `axis` $axis attr-dict `:` type($source) `,` type($index) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_SortOp : Tile_Op<"sort", [Pure, AllElementTypesMatch<["source", "values"]>,
                                   AllShapesMatch<["values", "indices"]>]> {
  let summary = "Sorts along an axis and keeps the first elements";
  let description = [{
    Gives the values and where they stood. NaN ranks highest, the two zeros are equal, and on ties
    the lower index comes first in either direction. Results shorter than the source make it top-k.

    ```mlir
    %v, %i = tile.sort descending %x axis 0 : tensor<256xf32> to tensor<8xf32>, tensor<8xi64>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, I64Attr:$axis, UnitAttr:$descending, UnitAttr:$is_unsigned);
  let results = (outs Tile_Tile:$values, StaticShapeTensorOf<[I64]>:$indices);
  let assemblyFormat = [{
    (`descending` $descending^)? (`unsigned` $is_unsigned^)? $source `axis` $axis attr-dict
    `:` type($source) `to` type($values) `,` type($indices)
  }];
  let hasVerifier = 1;
}

def Tile_HistogramOp : Tile_Op<"histogram", [Pure]> {
  let summary = "Counts how often each value occurs along an axis";
  let description = [{
    The result has the bins in place of that axis. Values outside them are ignored.

    ```mlir
    %n = tile.histogram %x axis 0 : tensor<4096xi64> to tensor<256xi32>
    ```
  }];
  let arguments = (ins StaticShapeTensorOf<[I64]>:$source, I64Attr:$axis);
  let results = (outs StaticShapeTensorOf<[I32]>:$result);
  let assemblyFormat = "$source `axis` $axis attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AttrSizedOperandSegments]> {
  let summary = "A matrix product, added to an optional accumulator";
  let description = [{
    The operands have one element type, or are both fp8. The result is `i32` for integers, where it
    wraps, `f64` for `f64`, and otherwise `f32`.

    ```mlir
    %c = tile.dot %a, %b plus(%acc : tensor<128x256xf32>)
        : tensor<128x64xbf16>, tensor<64x256xbf16> to tensor<128x256xf32>
    ```

    With `metadata`, `[M, K / 8]`, the left matrix is sparse, and `lhs` is the `[M, K / 2]` elements
    that it keeps: two of every four in a row. Each two have four bits, low bits first, which are
    their places `i0 + 4 * i1`. Where those are equal, the second is `i0 ^ 1`. The elements left out
    need not be multiplied, but may be, as zeros.

    ```mlir
    %c = tile.dot %values, %b sparse(%metadata : tensor<128x8xi8>)
        : tensor<128x32xbf16>, tensor<64x256xbf16> to tensor<128x256xf32>
    ```
  }];
  let arguments = (ins Tile_Tile:$lhs, Tile_Tile:$rhs, Optional<Tile_Tile>:$accumulator,
                       Optional<StaticShapeTensorOf<[I8]>>:$metadata,
                       DefaultValuedAttr<Tile_Precision, "Precision::Full">:$precision,
                       UnitAttr:$is_unsigned);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    (`unsigned` $is_unsigned^)? $lhs `,` $rhs (`sparse` `(` $metadata^ `:` type($metadata) `)`)?
    (`plus` `(` $accumulator^ `:` type($accumulator) `)`)?
    (`precision` $precision^)? attr-dict `:` type($lhs) `,` type($rhs) `to` type($result)
  }];
  let hasVerifier = 1;
}
