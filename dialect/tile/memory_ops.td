// Loads, stores and atomics. All three share one form of subscript.

class Tile_AccessOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [Tile_Access, AttrSizedOperandSegments]> {
  dag subscript = (ins Variadic<Tile_Indices>:$indices, Variadic<I64>:$stops,
                       DenseI64ArrayAttr:$axes, Optional<Tile_Mask>:$mask);
  string subscriptFormat = [{
    $memory `` custom<Subscripts>($indices, type($indices), $stops, $axes)
    (`mask` `(` $mask^ `:` type($mask) `)`)?
  }];
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_AccessOp<"load"> {
  let summary = "Reads a tile or a scalar from a tensor";
  let description = [{
    Each axis of the tensor has one subscript:

    | Written | Meaning |
    |---|---|
    | `%i` | The one index `%i`. |
    | `span 1 from %start to %stop` | Along tile axis 1, the indices from `%start` on. Those from `%stop` on are out of bounds. |
    | `gather 0 by %rows : tensor<8xi64>` | The indices in `%rows`, whose axes are the tile's axes from 0 on. Two gathers on the same tile axes pair their indices. |

    An element that is out of bounds, or whose `mask` is false, reads as the scalar `fill`, or
    zero. The mask has the tile's shape. `stages` is the hint of the enclosing loop.

    ```mlir
    %t = tile.load %q[%b, span 0 from %m to %s, span 1 from %c0 to %d] : <3, bf16> -> tensor<128x64xbf16>
    ```
  }];
  let arguments = !con((ins Arg<Tile_Memory, "", [MemRead]>:$memory), subscript,
                       (ins Optional<Tile_Scalar>:$fill, OptionalAttr<I64Attr>:$stages));
  let results = (outs Tile_Value:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$memory,
    "::llvm::ArrayRef<Subscript>":$subscripts, CArg<"::mlir::Value", "{}">:$mask,
    CArg<"::mlir::Value", "{}">:$fill)>];
  let assemblyFormat = subscriptFormat # [{
    (`fill` `(` $fill^ `:` type($fill) `)`)? attr-dict `:` type($memory) `->` type($result)
  }];
  let extraClassDeclaration = "::mlir::Value getTile() { return getResult(); }";
}

def Tile_StoreOp : Tile_AccessOp<"store"> {
  let summary = "Writes a tile or a scalar to a tensor";
  let description = [{
    Subscripts are those of `tile.load`. Elements out of bounds or masked off are not written. Of
    several writes to one element, one wins.

    ```mlir
    tile.store %t, %y[span 0 from %i to %n] : tensor<256xf32> -> <1, f32>
    ```
  }];
  let arguments = !con((ins Tile_Value:$value, Arg<Tile_Memory, "", [MemWrite]>:$memory), subscript);
  let builders = [OpBuilder<(ins "::mlir::Value":$value, "::mlir::Value":$memory,
    "::llvm::ArrayRef<Subscript>":$subscripts, CArg<"::mlir::Value", "{}">:$mask)>];
  let assemblyFormat = "$value `,`" # subscriptFormat # "attr-dict `:` type($value) `->` type($memory)";
  let extraClassDeclaration = "::mlir::Value getTile() { return getValue(); }";
}

def Tile_AtomicOp : Tile_AccessOp<"atomic", [AllTypesMatch<["value", "result"]>]> {
  let summary = "Updates elements of a tensor atomically";
  let description = [{
    Subscripts are those of `tile.load`. Gives the old values, and zero where nothing was updated.
    `max` and `min` take their sign from the tensor and propagate NaN. `and`, `or` and `xor` take
    integers. `exch` stores `value`, and `cas` does so where the old bits equal those of
    `expected`. With `acq_rel`, the program's earlier stores are
    visible to a program that later sees this update by an `acq_rel` atomic of its own.

    ```mlir
    %old = tile.atomic add %one, %count[%i] acq_rel : i32 -> <1, i32>
    ```
  }];
  let arguments = !con((ins Tile_AtomicKind:$kind, Tile_Value:$value,
                            Arg<Tile_Memory, "", [MemRead, MemWrite]>:$memory), subscript,
                       (ins Optional<Tile_Value>:$expected, UnitAttr:$acq_rel));
  let results = (outs Tile_Value:$result);
  let builders = [OpBuilder<(ins "AtomicKind":$kind, "::mlir::Value":$value,
    "::mlir::Value":$memory, "::llvm::ArrayRef<Subscript>":$subscripts,
    CArg<"::mlir::Value", "{}">:$mask, CArg<"::mlir::Value", "{}">:$expected,
    CArg<"bool", "false">:$acqRel)>];
  let assemblyFormat = "$kind $value `,`" # subscriptFormat # [{
    (`expected` `(` $expected^ `:` type($expected) `)`)? (`acq_rel` $acq_rel^)? attr-dict
    `:` type($value) `->` type($memory)
  }];
  let extraClassDeclaration = "::mlir::Value getTile() { return getValue(); }";
}
