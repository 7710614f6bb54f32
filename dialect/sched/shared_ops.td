// Shared memory, and the ways in which warps exchange elements.

def Sched_AllocOp : Sched_Op<"alloc"> {
  let summary = "A buffer, which lives until its last use";
  let description = "Memory planning sets `offset`. `%b = sched.alloc at 1024 : !buffer`";
  let arguments = (ins OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<Sched_Buffer, "", [MemAlloc]>:$result);
  let builders = [OpBuilder<(ins "BufferType":$type), "build($_builder, $_state, type, nullptr);">];
  let assemblyFormat = "(`at` $offset^)? attr-dict `:` qualified(type($result))";
}

def Sched_ViewOp : Sched_Op<"view", [Pure]> {
  let summary = "The bytes of a buffer under another type";
  let description = "A transpose or a reshape, for free. `%t = sched.view %b : !buffer to !buffer1`";
  let arguments = (ins Sched_Buffer:$source);
  let results = (outs Sched_Buffer:$result);
  let assemblyFormat = "$source attr-dict `:` qualified(type($source)) `to` qualified(type($result))";
  let hasVerifier = 1;
}

def Sched_WriteOp : Sched_Op<"write"> {
  let summary = "Writes a tile to a buffer";
  let description = [{
    The element at position `p` goes to `offsets + p`, if that is inside the buffer. Of its
    replicas, the first writes. A scalar counts as a tile of one element.

    ```mlir
    sched.write %t, %b at [0, -64] : tensor<128x256xf32, #layout>, !buffer
    ```
  }];
  let arguments = (ins Tile_Value:$value, Arg<Sched_Buffer, "", [MemWrite]>:$buffer,
                       DenseI64ArrayAttr:$offsets);
  let assemblyFormat = "$value `,` $buffer `at` $offsets attr-dict `:` type($value) `,` qualified(type($buffer))";
  let hasVerifier = 1;
}

def Sched_ReadOp : Sched_Op<"read"> {
  let summary = "Reads a tile from a buffer";
  let description = [{
    The element at position `p` comes from `offsets + p * steps`. Where that is outside the buffer
    it comes from `other`, or is zero.

    ```mlir
    %t = sched.read %b at [0, 0] step [1, 1] : !buffer to tensor<128x64xf32, #layout>
    ```
  }];
  let arguments = (ins Arg<Sched_Buffer, "", [MemRead]>:$buffer, DenseI64ArrayAttr:$offsets,
                       DenseI64ArrayAttr:$steps, Optional<Tile_Tile>:$other);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $buffer `at` $offsets `step` $steps (`other` `(` $other^ `:` type($other) `)`)? attr-dict
    `:` qualified(type($buffer)) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_GatherOp : Sched_Op<"gather"> {
  let summary = "`tile.take` from a buffer";
  let description = [{
    The element at position `p` comes from `offsets + p`, with its index in place of `p` along
    `axis`. Where that is outside the buffer it comes from `other`, or is zero. A buffer with one
    axis takes an index tile of any shape.

    ```mlir
    %t = sched.gather %b[%i] axis 0 : !buffer, tensor<8xi64, #layout> to tensor<8xf32, #layout>
    ```
  }];
  let arguments = (ins Arg<Sched_Buffer, "", [MemRead]>:$buffer,
                       StaticShapeTensorOf<[I64]>:$index, I64Attr:$axis,
                       OptionalAttr<DenseI64ArrayAttr>:$offsets, Optional<Tile_Tile>:$other);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $buffer `` `[` $index `]` `axis` $axis (`at` $offsets^)?
    (`other` `(` $other^ `:` type($other) `)`)? attr-dict
    `:` qualified(type($buffer)) `,` type($index) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_CountOp : Sched_Op<"count"> {
  let summary = "Adds one to an `i32` of a buffer for each index of a tile";
  let description = [{
    Positions are those of `sched.gather`, and those outside the buffer are ignored.

    ```mlir
    sched.count %b[%i] axis 0 : !buffer, tensor<4096xi64, #layout>
    ```
  }];
  let arguments = (ins Arg<Sched_Buffer, "", [MemRead, MemWrite]>:$buffer,
                       StaticShapeTensorOf<[I64]>:$index, I64Attr:$axis,
                       OptionalAttr<DenseI64ArrayAttr>:$offsets);
  let assemblyFormat = [{
    $buffer `` `[` $index `]` `axis` $axis (`at` $offsets^)? attr-dict
    `:` qualified(type($buffer)) `,` type($index)
  }];
  let hasVerifier = 1;
}

def Sched_ConvertOp : Sched_Op<"convert", [Pure, SameOperandsAndResultShape,
                                           SameOperandsAndResultElementType]> {
  let summary = "The same tile in another layout";
  let description = [{
    Becomes writes and reads before it is emitted.

    ```mlir
    %t = sched.convert %x : tensor<64xf32, #layout> to tensor<64xf32, #layout1>
    ```
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
}

def Sched_FoldOp : Sched_Op<"fold", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The part of a reduction that each warp can do alone";
  let description = [{
    Along `axis`, the result has one element for each warp. With `per_thread` lanes are not
    combined either, and it has one for each thread.

    ```mlir
    %p = sched.fold add %x axis 0 : tensor<8192xf32, #layout> to tensor<8xf32, #layout1>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_Tile:$source, I64Attr:$axis,
                       UnitAttr:$per_thread);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "(`per_thread` $per_thread^)? $combiner $source `axis` $axis attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Sched_ScanOp : Sched_Op<"scan", [Pure, AllTypesMatch<["source", "result"]>,
                                     SameOperandsAndResultElementType]> {
  let summary = "A `tile.scan` across warps, given each warp's total";
  let description = [{
    `totals` is the source's `sched.fold`, with every thread holding all of it along `axis`.

    ```mlir
    %t = sched.scan %x, %totals axis 0 : tensor<1024xi64, #layout>, tensor<4xi64, #layout1>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, Tile_Tile:$totals, I64Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source `,` $totals `axis` $axis attr-dict `:` type($source) `,` type($totals)";
  let hasVerifier = 1;
}

def Sched_CombineOp : Sched_Op<"combine", [AllTypesMatch<["source", "result"]>]> {
  let summary = "Combines, element by element, the values that the blocks of a cluster hold";
  let description = [{
    Through distributed shared memory, in an order that depends only on the number of blocks. The
    result goes to `all` blocks, or to the `first`; or it is `scattered`, and warp `w` has its part in
    the block of rank `w` modulo the cluster's size. Elsewhere it means nothing.

    It is a barrier for the whole cluster, so a producer must have nothing left to copy. The bytes
    that memory planning gives it, `bytes` at `offset`, may therefore be those of the channels.

    ```mlir
    %total = sched.combine add %part to first : tensor<64x16xf32, #layout>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_Value:$source, Sched_Receivers:$receivers,
                       OptionalAttr<I64Attr>:$offset, OptionalAttr<I64Attr>:$bytes,
                       OptionalAttr<I64Attr>:$barrier);
  let results = (outs Tile_Value:$result);
  let builders = [OpBuilder<(ins "::kiln::tile::Combiner":$combiner, "::mlir::Value":$source,
                                 "Receivers":$receivers), [{
    build($_builder, $_state, source.getType(), combiner, source, receivers, nullptr, nullptr, nullptr);
  }]>];
  let extraClassDeclaration = [{
    /// The 32-bit words that each thread sends, and how many of them go in one vector.
    int64_t getWords();
    int64_t getVectorWords() { return std::min<int64_t>(4, getWords() & -getWords()); }
    /// The most bytes that one block receives when each thread sends one vector.
    int64_t getBytesOfVector();
  }];
  let assemblyFormat = "$combiner $source `to` $receivers attr-dict `:` type($result)";
}
