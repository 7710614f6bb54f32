// TMA, the channels that it fills, and the tensor cores.

def Sched_TensorMapOp : Sched_Op<"tensor_map", [Pure]> {
  let summary = "Describes an aligned tensor to TMA";
  let description = [{
    Host code. One transfer moves a box of `rows` along tensor axis `row_axis` by `swizzle` bytes
    along the unit axis. Single rows are on axis -1. The rows of a tile may also fill several axes:
    `folds = array<i64: 16, 1>` says that after every 16 they start again, one further along axis 1.
    With `steps`, neighbouring rows are that many indices apart along each axis of the tensor. The
    boxes of an `edge` map have only as many rows as the tensor has in its last box of `rows`.

    ```mlir
    %map = sched.tensor_map %a rows 128 on 0 swizzle 128 : <2, bf16>
    ```
  }];
  let arguments = (ins Tile_Memory:$memory,
                       ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<256>]>:$rows,
                       I64Attr:$row_axis, I64Attr:$swizzle,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$folds,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$steps, UnitAttr:$edge);
  let extraClassDeclaration = [{
    int64_t getStep(int64_t axis) { return axis < 0 || getSteps().empty() ? 1 : getSteps()[axis]; }
  }];
  let results = (outs Sched_Map:$result);
  let assemblyFormat = "$memory `rows` $rows `on` $row_axis `swizzle` $swizzle attr-dict `:` type($memory)";
  let hasVerifier = 1;
}

def Sched_FetchOp : Sched_Op<"fetch", [AttrSizedOperandSegments]> {
  let summary = "A block of a tensor, brought to shared memory by TMA";
  let description = [{
    `corner` is its first element, and its rows run along tensor axis `row_axis`, with the `folds`
    and `steps` of `sched.tensor_map`. Whatever lies outside the tensor is zero.
    If `rows` is given, the rows from there on are zero too. `shares` is the size of the clusters
    whose blocks all fetch this same block wherever `together` holds. With several corners, one after
    another, each has an equal run of the rows. `once` says that no other program reads the block.
    Becomes copies through a channel before it is emitted. A `guest` borrows a slot of the channel
    of the loop before it.

    ```mlir
    %b = sched.fetch %a[%m, %k] rows on 0 : <2, bf16> to !buffer
    ```
  }];
  let arguments = (ins Arg<Tile_Memory, "", [MemRead]>:$memory, Variadic<I64>:$corner,
                       Optional<I64>:$rows, Optional<I1>:$together, Optional<I1>:$once,
                       I64Attr:$row_axis, OptionalAttr<I64Attr>:$stages,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$folds,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$steps,
                       DefaultValuedAttr<I64Attr, "1">:$shares, UnitAttr:$guest);
  let results = (outs Sched_Buffer:$result);
  let assemblyFormat = [{
    $memory `` `[` $corner `]` `rows` ($rows^)? `on` $row_axis (`if` $together^)? (`once` $once^)?
    attr-dict `:` type($memory) `to` qualified(type($result))
  }];
}

def Sched_RelayOp : Sched_Op<"relay"> {
  let summary = "A loaded tile, brought to shared memory without passing through registers";
  let description = [{
    Becomes a `sched.copy_tile` through a channel before it is emitted.

    ```mlir
    %b = sched.relay %t : tensor<64x128xbf16, #layout> to !buffer
    ```
  }];
  let arguments = (ins Tile_Tile:$tile, OptionalAttr<I64Attr>:$stages);
  let results = (outs Sched_Buffer:$result);
  let assemblyFormat = "$tile attr-dict `:` type($tile) `to` qualified(type($result))";
}

def Sched_ChannelOp : Sched_Op<"channel", [HasParent<"LaunchOp">]> {
  let summary = "A ring of slots that one role fills and another drains, in order";
  let description = [{
    A slot is free again once each reading warp has released it; with `by_warpgroup`, for slots
    that only wgmma reads or that follow a barrier, once each warpgroup has. A `multicast` channel
    waits for the readers of the whole cluster. Memory planning may lower `stages` if it is
    `flexible`, last of all if it is `hinted` too, and sets `offset`.

    A `skewed` channel is filled by the very warps that drain it, some iterations earlier. It has no
    mbarriers, so its steps only count slots, and `sched.await` and `sched.barrier` order them.

    ```mlir
    %c = sched.channel stages 4 attributes {by_warpgroup, multicast} : !sched.channel<!buffer, !buffer1>
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$stages, UnitAttr:$flexible,
                       UnitAttr:$by_warpgroup, UnitAttr:$multicast, OptionalAttr<I64Attr>:$offset,
                       OptionalAttr<I64Attr>:$barriers, UnitAttr:$hinted, UnitAttr:$skewed);
  let results = (outs Sched_Channel:$result);
  let assemblyFormat = "`stages` $stages attr-dict-with-keyword `:` qualified(type($result))";
  let hasVerifier = 1;
}

class Sched_SlotOp<string mnemonic> : Sched_Op<mnemonic> {
  let arguments = (ins Sched_Channel:$channel);
  let results = (outs Variadic<Sched_Buffer>:$buffers);
  let builders = [OpBuilder<(ins "::mlir::Value":$channel), [{
    $_state.addOperands(channel);
    for (BufferType type : ::llvm::cast<ChannelType>(channel.getType()).getBuffers())
      $_state.addTypes(type);
  }]>];
  let assemblyFormat = "$channel attr-dict `:` custom<Slot>(type($channel), type($buffers))";
  let hasVerifier = 1;
}

def Sched_AcquireOp : Sched_SlotOp<"acquire"> {
  let summary = "Waits until the next slot is free, and gives its buffers";
  let description = [{
    The slot is sent once a `sched.copy` or `sched.copy_tile` has filled each buffer. In a skewed
    channel there may be a condition. Where that is false, no slot is taken and nothing is copied.
    Any other channel may lend a slot to buffers of other types, which its `sched.receive` then gives.

    ```mlir
    %a, %b = sched.acquire %c : !buffer, !buffer1
    %r = sched.acquire %c : !buffer2 in !sched.channel<!buffer, !buffer1>
    ```
  }];
  let arguments = (ins Sched_Channel:$channel, Optional<I1>:$condition);
  let assemblyFormat =
      "$channel (`if` $condition^)? attr-dict `:` custom<Slot>(type($channel), type($buffers))";
}

def Sched_CopyOp : Sched_Op<"copy", [AttrSizedOperandSegments]> {
  let summary = "Starts filling an acquired buffer by TMA";
  let description = [{
    With `multicast`, the blocks of a cluster all ask for the same data, and each fetches a share
    of it for all. Where a condition is given and false, each fetches the whole for itself. With
    `first_row`, it fills only one box of rows, from there on. Where `once` holds, the data is the
    first to leave L2.

    Where `again` holds, the buffer has zeros in the rows that lie past the tensor's end. The copy may
    then leave them, and take the last box from the map `edge`.

    ```mlir
    sched.copy multicast %map[%n, %k] to %b : !buffer1
    ```
  }];
  let arguments = (ins Sched_Map:$map, Variadic<I64>:$corner, Sched_Buffer:$buffer,
                       Optional<I1>:$together, Optional<I1>:$once, UnitAttr:$multicast,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$first_row,
                       Optional<Sched_Map>:$edge, Optional<I1>:$again);
  let assemblyFormat = [{
    (`multicast` $multicast^)? $map `` `[` $corner `]` `to` $buffer (`if` $together^)?
    (`once` $once^)? (`edge` $edge^)? (`again` $again^)? attr-dict
    `:` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Sched_SettledOp : Sched_Op<"settled", [Pure]> {
  let summary = "Whether a launch may read a tensor parameter before it waits for the one ahead";
  let description = [{
    Host code, whose result only launches may use. The runtime answers for each of them anew.

    ```mlir
    %early = sched.settled %w : <2, bf16>
    ```
  }];
  let arguments = (ins Tile_Memory:$memory);
  let results = (outs I1:$result);
  let assemblyFormat = "$memory attr-dict `:` type($memory)";
  let hasVerifier = 1;
}

def Sched_IndependentOp : Sched_Op<"independent", [Pure]> {
  let summary = "Whether a launch may do all its work before it waits for the one ahead";
  let description = "As `sched.settled`, for every access of the call. `%apart = sched.independent`";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Sched_LeadsOp : Sched_Op<"leads", [Pure]> {
  let summary = "Whether a launch that wants to may admit the next before it has waited itself";
  let description = "As `sched.settled`. `%early = sched.leads if %wanted`";
  let arguments = (ins I1:$wanted);
  let results = (outs I1:$result);
  let assemblyFormat = "`if` $wanted attr-dict";
  let hasVerifier = 1;
}

def Sched_AdmitOp : Sched_Op<"admit", [HasParent<"LaunchOp">]> {
  let summary = "Lets the next launch start";
  let description = "The condition is that of a `sched.leads`. `sched.admit if %early`";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "`if` $condition attr-dict";
  let hasVerifier = 1;
}

def Sched_RunAheadOp : Sched_Op<"run_ahead", [HasParent<"LaunchOp">]> {
  let summary = "Where the condition holds, a launch waits for the one ahead only as its producer ends";
  let description = "It stands ahead of the roles. `sched.run_ahead if %apart`";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "`if` $condition attr-dict";
  let hasVerifier = 1;
}

def Sched_PrefetchOp : Sched_Op<"prefetch", [AttrSizedOperandSegments]> {
  let summary = "Starts bringing near what a `sched.copy` to such a buffer would read";
  let description = [{
    It goes to L2. With a channel, it goes instead to buffer number `part` of the next slot, if the
    condition holds and there is a slot left. The copy that would have filled that buffer then does
    nothing, so the two must agree on the corner. That form stands ahead of the roles.

    ```mlir
    sched.prefetch %map[%n, %k] as !buffer
    sched.prefetch %map[%n, %k] as !buffer1 into %c if %early {part = 1} : !sched.channel<!buffer, !buffer1>
    ```
  }];
  let arguments = (ins Sched_Map:$map, Variadic<I64>:$corner, TypeAttrOf<Sched_Buffer>:$buffer,
                       Optional<Sched_Channel>:$channel, Optional<I1>:$condition,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$part);
  let assemblyFormat = [{
    $map `` `[` $corner `]` `as` $buffer (`into` $channel^)? (`if` $condition^)? attr-dict
    (`:` qualified(type($channel))^)?
  }];
  let hasVerifier = 1;
}

def Sched_CopyTileOp : Sched_Op<"copy_tile"> {
  let summary = "Starts filling an acquired buffer by `cp.async`";
  let description = [{
    The tile is the result of a `tile.load` of whole 16-byte vectors that has no other user. That
    load happens here, and each thread of the role copies its own part. Unless it is skewed, the
    channel has one buffer. With `pieces`, a thread's vectors are divided into that many runs, and
    only number `piece` is copied; the load's other users then copy the rest.

    ```mlir
    sched.copy_tile %t to %b : tensor<64x128xbf16, #layout>, !buffer
    ```
  }];
  let arguments = (ins Tile_Tile:$tile, Sched_Buffer:$buffer,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$piece,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$pieces);
  let assemblyFormat = "$tile `to` $buffer attr-dict `:` type($tile) `,` qualified(type($buffer))";
  let hasVerifier = 1;
}

def Sched_CommitOp : Sched_Op<"commit"> {
  let summary = "Makes a group of each thread's copies into skewed channels since the last";
  let description = "The group may be empty. `sched.commit`";
  let assemblyFormat = "attr-dict";
}

def Sched_AwaitOp : Sched_Op<"await"> {
  let summary = "Waits until only the last `pending` groups of each thread's copies are unfinished";
  let description = [{
    Other threads see what was copied after a `sched.barrier`. `sched.await pending 1`
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending);
  let assemblyFormat = "`pending` $pending attr-dict";
}

def Sched_SendOp : Sched_Op<"send"> {
  let summary = "Waits until the next slot is free, and sends a scalar in it";
  let description = [{
    For a `single` role, and a channel of one buffer of one element.

    ```mlir
    sched.send %number, %c : i64, !sched.channel<!buffer>
    ```
  }];
  let arguments = (ins Tile_Scalar:$value, Sched_Channel:$channel);
  let assemblyFormat = "$value `,` $channel attr-dict `:` type($value) `,` qualified(type($channel))";
  let hasVerifier = 1;
}

def Sched_ReceiveOp : Sched_SlotOp<"receive"> {
  let summary = "Waits until the next slot is full, and gives its buffers";
  let description = "`%a, %b = sched.receive %c : !buffer, !buffer1`";
}

def Sched_ClearOp : Sched_Op<"clear"> {
  let summary = "Zeroes the rows of a received buffer from `first` on";
  let description = [{
    For rows that TMA brought although they are past a span's stop. If there are any, the warps of
    the role wait for each other, and the zeros are then visible to wgmma.

    ```mlir
    sched.clear %b from %rows : !buffer
    ```
  }];
  let arguments = (ins Sched_Buffer:$buffer, I64:$first);
  let assemblyFormat = "$buffer `from` $first attr-dict `:` qualified(type($buffer))";
  let hasVerifier = 1;
}

def Sched_ReleaseOp : Sched_Op<"release"> {
  let summary = "Frees the oldest slot received, if more than `keep` are held";
  let description = [{
    `keep 1` in a loop frees the previous iteration's slot, and nothing the first time.

    ```mlir
    sched.release %c keep 1 : !sched.channel<!buffer>
    ```
  }];
  let arguments = (ins Sched_Channel:$channel, ConfinedAttr<I64Attr, [IntNonNegative]>:$keep);
  let assemblyFormat = "$channel `keep` $keep attr-dict `:` qualified(type($channel))";
}

def Sched_StoreBlockOp : Sched_Op<"store_block"> {
  let summary = "Stores a tile in the accumulator layout by TMA";
  let description = [{
    Each warp passes its own rows through boxes of `staging` that are its alone, half of them at a
    time, so no warp waits for another. The writes may complete as late as the end of the launch.
    With `add`, each element is added atomically instead. A box may reach past the tile only where
    the tensor ends with it.

    ```mlir
    sched.store_block %t, %map[%m, %n] through %s : tensor<128x256xbf16, #layout>, !buffer
    ```
  }];
  let arguments = (ins Tile_Tile:$value, Sched_Map:$map, Variadic<I64>:$corner,
                       Sched_Buffer:$staging, UnitAttr:$add);
  let assemblyFormat = [{
    (`add` $add^)? $value `,` $map `` `[` $corner `]` `through` $staging attr-dict
    `:` type($value) `,` qualified(type($staging))
  }];
  let hasVerifier = 1;
}

def Sched_Sum : AnyTypeOf<[Tile_Tile, Sched_Token]>;

def Sched_DotOp : Sched_Op<"dot", [AttrSizedOperandSegments,
                                   DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "A matrix product on a chosen unit";
  let description = [{
    `rhs` is a buffer; `lhs` is one too, or a tile in registers. The tensor cores (`mma`, `wgmma`)
    give the accumulator layout, and take `f32` operands as tf32. If `accumulate` is false the
    accumulator counts as zero. With `transposed`, the accumulator and the result are the transpose
    of the product, layout included. `metadata` makes `lhs` sparse, as in `tile.dot`.

    With `negated` the product is subtracted. A result may have fewer columns than `rhs`, which
    are then those from `first_column` on. With `terms`, only that many of each sum are taken.
    A wgmma's `lhs` in registers may instead have fewer terms than `rhs`, which are then its last.

    A `wgmma` that gives a token only starts the product, and reads its operands until a
    `sched.wait` has taken that token, or one made from it.
    With `pieces`, it is issued in that many equal runs of terms, each as soon as its part of `lhs`
    has been computed. A `promoted` one, of two fp8 buffers, sums at most 128 terms at a time, and
    adds each partial sum to the accumulator in `f32`.

    ```mlir
    %d = sched.dot wgmma %a, %b plus(%acc : !token) if %later : !buffer, !buffer1 to !token
    ```
  }];
  let arguments = (ins Sched_Unit:$unit, AnyTypeOf<[Sched_Buffer, Tile_Tile]>:$lhs,
                       Sched_Buffer:$rhs, Optional<Sched_Sum>:$accumulator,
                       Optional<I1>:$accumulate, Optional<Tile_Tile>:$metadata,
                       UnitAttr:$is_unsigned, UnitAttr:$transposed, UnitAttr:$promoted,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$pieces,
                       UnitAttr:$negated,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$first_column,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$terms);
  let results = (outs Sched_Sum:$result);
  let extraClassDeclaration = [{
    ::mlir::RankedTensorType getTile();
    /// The number of terms in each sum.
    int64_t countTerms();
  }];
  let assemblyFormat = [{
    $unit (`unsigned` $is_unsigned^)? (`transposed` $transposed^)? $lhs `,` $rhs
    (`metadata` `(` $metadata^ `:` type($metadata) `)`)?
    (`plus` `(` $accumulator^ `:` type($accumulator) `)`)? (`if` $accumulate^)? attr-dict
    `:` type($lhs) `,` qualified(type($rhs)) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_StepOp : Sched_Op<"step", [Pure, AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "One step of a dot by `mma.sync`, with both operands in registers";
  let description = [{
    `rhs` has 32 bytes of terms. `lhs` may have more, of which those from `first_term` on are taken.
    Both are laid out as the instruction takes them. The flags are those of `sched.dot`.

    ```mlir
    %d = sched.step %a, %b plus %acc : tensor<128x16xbf16, #layout>, tensor<16x256xbf16, #layout1> to tensor<128x256xf32, #layout2>
    ```
  }];
  let arguments = (ins Tile_Tile:$lhs, Tile_Tile:$rhs, Tile_Tile:$accumulator,
                       UnitAttr:$is_unsigned, UnitAttr:$transposed, UnitAttr:$promoted,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$first_term);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `plus` $accumulator attr-dict `:` type($lhs) `,` type($rhs) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Sched_AsTokenOp : Sched_Op<"as_token", [Pure,
    TypesMatchWith<"needs the tile of its token", "result", "tile",
                   "::llvm::cast<TokenType>($_self).getTile()">]> {
  let summary = "A finished tile, for a loop that carries a token to start from";
  let description = "`%t = sched.as_token %acc : !token`";
  let arguments = (ins Tile_Tile:$tile);
  let results = (outs Sched_Token:$result);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($result))";
}

def Sched_WaitOp : Sched_Op<"wait"> {
  let summary = "Waits until at most `pending` wgmma dots are unfinished";
  let description = [{
    Dots finish in order. The operands are the tokens of finished dots, and the results their
    tiles. A `pinned` wait stays behind the arithmetic before it, which the dot is there to hide.

    ```mlir
    %t = sched.wait pending 0 %d : !token
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$pending, Variadic<Sched_Token>:$dots,
                       UnitAttr:$pinned);
  let results = (outs Variadic<Tile_Tile>:$finished);
  let builders = [OpBuilder<(ins "int64_t":$pending, "::mlir::ValueRange":$dots)>];
  let assemblyFormat = "`pending` $pending $dots attr-dict custom<Tokens>(type($dots), type($finished))";
  let hasVerifier = 1;
}
