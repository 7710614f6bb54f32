// A kernel, its parameters, and the code that runs on the host.

def Tile_KernelOp : Tile_Op<"kernel", [IsolatedFromAbove, Symbol, SingleBlock, NoTerminator]> {
  let summary = "One instance of a kernel, with its constants bound";
  let description = [{
    The body is host code: parameters, scalar arithmetic and control flow, and grids.

    ```mlir
    tile.kernel @fill {
      %n = tile.size "N"
      %y = tile.tensor out "y"[%n] : <1, f32>
      tile.grid (%i) in (%n) { ... }
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $body_region";
}

def Tile_SizeOp : Tile_Op<"size", [HasParent<"KernelOp">]> {
  let summary = "A run-time size, bound from the shapes of the arguments";
  let description = "Never negative. `%m = tile.size \"M\"`";
  let arguments = (ins StrAttr:$name);
  let results = (outs I64:$result);
  let assemblyFormat = "$name attr-dict";
}

def Tile_ScalarOp : Tile_Op<"scalar", [HasParent<"KernelOp">]> {
  let summary = "A run-time scalar parameter";
  let description = "`%alpha = tile.scalar \"alpha\" : f32`";
  let arguments = (ins StrAttr:$name, UnitAttr:$is_unsigned);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = "(`unsigned` $is_unsigned^)? $name attr-dict `:` type($result)";
}

def Tile_TensorOp : Tile_Op<"tensor", [HasParent<"KernelOp">]> {
  let summary = "A tensor parameter";
  let description = [{
    The runtime has checked the argument's shape against `extents`, and `facts` if present. An `out`
    tensor that the caller left out starts as zeros.

    ```mlir
    %a = tile.tensor in "a"[%m, %k] : <2, bf16>
    ```
  }];
  let arguments = (ins Tile_Mode:$mode, StrAttr:$name, Variadic<I64>:$extents,
                       OptionalAttr<Tile_Facts>:$facts);
  let results = (outs Tile_Memory:$result);
  let assemblyFormat = "$mode $name `` `[` $extents `]` (`facts` `` $facts^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_ScratchOp : Tile_Op<"scratch"> {
  let summary = "A row-major tensor that lives until the call ends";
  let description = [{
    Its elements are undefined unless it is `zeroed`. A negative extent fails the call. With
    `pitch`, each row starts at a multiple of that many elements. A `copy` is written in full before
    anything reads it.

    ```mlir
    %t = tile.scratch zeroed [%r, %m] : <2, f32>
    ```
  }];
  let arguments = (ins Variadic<I64>:$extents, UnitAttr:$zeroed, OptionalAttr<Tile_Facts>:$facts,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$pitch,
                       UnitAttr:$copy);
  let results = (outs Res<Tile_Memory, "", [MemAlloc]>:$result);
  let assemblyFormat = "(`zeroed` $zeroed^)? ` ` `[` $extents `]` (`facts` `` $facts^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_CoveredOp : Tile_Op<"covered"> {
  let summary = "Says when a tensor that starts as zeros need not be cleared";
  let description = [{
    If `condition` holds, the kernel stores to each element before anything else touches it. The op
    stands in the tensor's block, ahead of its other uses.

    ```mlir
    tile.covered %y if %fits : <2, f32>
    ```
  }];
  let arguments = (ins Tile_Memory:$memory, I1:$condition);
  let assemblyFormat = "$memory `if` $condition attr-dict `:` type($memory)";
}

def Tile_SmCountOp : Tile_Op<"sm_count", [Pure]> {
  let summary = "The number of multiprocessors on the device";
  let description = "`%n = tile.sm_count`";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_CheckOp : Tile_Op<"check"> {
  let summary = "Fails the call unless a condition holds";
  let description = "An `assert` in host code. `tile.check %even, \"K must be even\"`";
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
  let hasVerifier = 1;
}

def Tile_GridOp : Tile_Op<"grid", [SingleBlock, NoTerminator, RecursiveMemoryEffects]> {
  let summary = "One launch: a program for each point of a grid";
  let description = [{
    The body takes one `i64` index for each axis, and may use the scalars and tensors of the host
    code. Programs run in any order, concurrently. A count below 1 makes the grid empty. The
    attributes are the user's hints, but for three that passes set. With `together`, the programs
    along the last axis are the blocks of one cluster. With `teams`, a block has that many sets of
    `warps`, each of which runs programs of its own. `resident` blocks are to fit a multiprocessor.

    ```mlir
    tile.grid (%m, %n) in (%rows, %columns) attributes {warps = 8} { ... }
    ```
  }];
  let arguments = (ins Variadic<I64>:$counts, OptionalAttr<I64Attr>:$warps,
                       OptionalAttr<I64Attr>:$cluster, OptionalAttr<BoolAttr>:$persistent,
                       OptionalAttr<BoolAttr>:$overlap, OptionalAttr<I64Attr>:$split,
                       UnitAttr:$together, OptionalAttr<I64Attr>:$teams,
                       OptionalAttr<I64Attr>:$resident);
  let regions = (region SizedRegion<1>:$body_region);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::mlir::ValueRange":$counts)>];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Tile_FailOp : Tile_Op<"fail", [MemoryEffects<[MemWrite]>]> {
  let summary = "Records a failed `assert` of a program";
  let description = [{
    The error is raised by a later call. The op does not end the program: the control flow around
    it skips whatever would follow. `tile.fail "negative length"`
  }];
  let arguments = (ins StrAttr:$message);
  let assemblyFormat = "$message attr-dict";
}

def Tile_PrintOp : Tile_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Prints one line, in a program";
  let description = [{
    `text` has a piece before each value and one after the last. `is_unsigned` has a flag for each
    value.

    ```mlir
    tile.print ["row ", ""] [false] %m : i64
    ```
  }];
  let arguments = (ins StrArrayAttr:$text, DenseBoolArrayAttr:$is_unsigned,
                       Variadic<Tile_Value>:$values);
  let assemblyFormat = "$text $is_unsigned attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 1;
}
