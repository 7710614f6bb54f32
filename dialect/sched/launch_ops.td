// Launches, and how their threads divide the work.

def Sched_LaunchOp : Sched_Op<"launch", [SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "Runs its body on every block of a one-dimensional grid";
  let description = [{
    `blocks` is a multiple of `cluster`. A `persistent` launch starts no more blocks than are
    resident at once; shared memory and registers are planned for `resident` on a multiprocessor.
    With `overlap` it may start before the launch ahead of it has ended, and sets up its channels
    and prefetches meanwhile; `may_overlap` leaves that to a later pass. Every tile inside has a layout over the warps of its role, or of the
    block.

    With `together`, the blocks of a cluster work on one program. With `teams`, the first role runs
    on that many sets of warps, each with buffers of its own, `team_bytes` after the last one's.

    ```mlir
    sched.launch persistent %programs cluster %two warps 12 attributes {shared_bytes = 229440} { ... }
    ```
  }];
  let arguments = (ins I64:$blocks, I64:$cluster,
                       ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<32>]>:$warps,
                       UnitAttr:$persistent, UnitAttr:$overlap, OptionalAttr<I64Attr>:$shared_bytes,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$resident,
                       UnitAttr:$together, UnitAttr:$may_overlap,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<2>]>, "1">:$teams,
                       DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$team_bytes);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = [{
    (`persistent` $persistent^)? $blocks `cluster` $cluster `warps` $warps attr-dict-with-keyword
    $body_region
  }];
  let hasRegionVerifier = 1;
}

def Sched_RoleOp : Sched_Op<"role", [SingleBlock, NoTerminator, NoRegionArguments,
                                     HasParent<"LaunchOp">]> {
  let summary = "Code for some of a block's warps";
  let description = [{
    Roles end the body of a launch, take its warps in order and run concurrently. In a `single`
    role one thread runs, so it has no tiles. `registers` is the number each thread keeps or
    claims, and needs whole warpgroups.

    ```mlir
    sched.role single warps 4 registers 40 { ... }
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$warps, UnitAttr:$single,
                       OptionalAttr<I64Attr>:$registers);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = [{
    (`single` $single^)? `warps` $warps (`registers` $registers^)? attr-dict-with-keyword $body_region
  }];
  let hasVerifier = 1;
}

def Sched_BlockIndexOp : Sched_Op<"block_index", [Pure]> {
  let summary = "The number of this block";
  let description = "`%b = sched.block_index`";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Sched_BlockCountOp : Sched_Op<"block_count", [Pure]> {
  let summary = "How many blocks were started";
  let description = "`%n = sched.block_count`";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Sched_TeamOp : Sched_Op<"team", [Pure]> {
  let summary = "Which of a launch's teams is running";
  let description = "`%t = sched.team`";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Sched_WarpOp : Sched_Op<"warp", [Pure]> {
  let summary = "The number of each warp within its role";
  let description = "A branch that depends on it may hold no barrier. `%w = sched.warp`";
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Sched_ProgramOp : Sched_Op<"program", [Pure]> {
  let summary = "The point of a grid that a program number stands for";
  let description = [{
    Numbers run through the grid with the last axis fastest, with two refinements. Neighbours along
    `cluster_axis` get consecutive numbers, a cluster at a time, and any left over come last. With
    `band`, the last two axes are walked in bands of that many rows, column by column, so that
    programs that run together share both rows and columns in L2.

    `uneven` programs take different times. They are walked in bands too, which span all the other
    axes and fill the device about twice, so that the last to start are short ones if time falls
    along the last axis; if it rises, that axis is `reversed`. `band` is then their least height.

    ```mlir
    %m, %n = sched.program %p in (%rows, %columns) {band = 16, cluster_axis = 0} : i64, i64
    ```
  }];
  let arguments = (ins I64:$number, Variadic<I64>:$counts, OptionalAttr<I64Attr>:$cluster_axis,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$band,
                       UnitAttr:$uneven, UnitAttr:$reversed);
  let results = (outs Variadic<I64>:$indices);
  let assemblyFormat = "$number `in` ` ` `(` $counts `)` attr-dict `:` type($indices)";
  let hasVerifier = 1;
}

def Sched_DealOp : Sched_Op<"deal", [Pure]> {
  let summary = "Where a block's loop over pieces ends";
  let description = [{
    Deals `programs` of `steps` steps each evenly among the blocks, unless there are more than
    `most_blocks`. A block's pieces are numbered from its index up to the result, in strides of the
    number of blocks. `%end = sched.deal %programs of %steps among %most`
  }];
  let arguments = (ins I64:$programs, I64:$steps, I64:$most_blocks);
  let results = (outs I64:$result);
  let assemblyFormat = "$programs `of` $steps `among` $most_blocks attr-dict";
}

def Sched_PieceOp : Sched_Op<"piece", [Pure]> {
  let summary = "The program and the steps that a piece of a `sched.deal` stands for";
  let description = [{
    A piece runs `count` steps from step `first`, and goes on at step 0 after the last. One with
    fewer than all is either the head of its program, where `first` is 0, or the rest. A head is
    never after a rest in one block, and its rest is the last piece of the same block of the next
    cluster.

    ```mlir
    %number, %first, %count = sched.piece %p in %programs of %steps among %most
    ```
  }];
  let arguments = (ins I64:$piece, I64:$programs, I64:$steps, I64:$most_blocks);
  let results = (outs I64:$number, I64:$first, I64:$count);
  let assemblyFormat = "$piece `in` $programs `of` $steps `among` $most_blocks attr-dict";
}

def Sched_SuspendOp : Sched_Op<"suspend"> {
  let summary = "Leaves tiles for the same block of the next cluster";
  let description = [{
    Each warp writes its registers to its own part of `words[block, :]`, and then sets
    `flags[block, warp]`, which has to start at zero. A block does so at most once.

    ```mlir
    sched.suspend %acc to %words, %flags : tensor<128x256xf32, #layout> to <2, ui32>, <2, ui32>
    ```
  }];
  let arguments = (ins Variadic<Tile_Value>:$values, Tile_Memory:$words, Tile_Memory:$flags);
  let assemblyFormat = [{
    $values `to` $words `,` $flags attr-dict `:` type($values) `to` type($words) `,` type($flags)
  }];
}

def Sched_ResumeOp : Sched_Op<"resume"> {
  let summary = "Waits for the tiles of a `sched.suspend`, and gives them";
  let description = [{
    ```mlir
    %acc = sched.resume %words, %flags : <2, ui32>, <2, ui32> to tensor<128x256xf32, #layout>
    ```
  }];
  let arguments = (ins Tile_Memory:$words, Tile_Memory:$flags);
  let results = (outs Variadic<Tile_Value>:$values);
  let assemblyFormat = [{
    $words `,` $flags attr-dict `:` type($words) `,` type($flags) `to` type($values)
  }];
}

def Sched_ReportOp : Sched_Op<"report"> {
  let summary = "The buffer through which programs report to the host";
  let description = [{
    Host code. Each of `messages` is a location, the pieces of a text, and the types of the values
    between them. Message `i` has the code `first + i`. With `prints`, some are not asserts.

    ```mlir
    %buffer, %first = sched.report[%words] [[loc("k.tile":4:9), ["negative length"], []]] : <1, ui64>
    ```
  }];
  let arguments = (ins I64:$words, ArrayAttr:$messages, UnitAttr:$prints);
  let results = (outs Tile_Memory:$buffer, I64:$first);
  let assemblyFormat = "`[` $words `]` $messages attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Sched_BarrierOp : Sched_Op<"barrier"> {
  let summary = "Waits for all threads of the role, or of the block";
  let description = [{
    Orders their earlier accesses before their later ones. With `proxy`, their earlier writes to
    shared memory also become visible to wgmma. With `cluster`, it waits for the other blocks of a
    cluster too. `sched.barrier proxy`
  }];
  let arguments = (ins UnitAttr:$proxy, UnitAttr:$cluster);
  let assemblyFormat = "(`proxy` $proxy^)? (`cluster` $cluster^)? attr-dict";
}

def Sched_FenceOp : Sched_Op<"fence"> {
  let summary = "Finishes each thread's reads of shared memory, so that TMA may overwrite them";
  let description = "It has to lie between a thread's read of a slot and its release. `sched.fence`";
  let assemblyFormat = "attr-dict";
}

def Sched_TakeTurnOp : Sched_Op<"take_turn"> {
  let summary = "Waits until it is this warpgroup's turn";
  let description = [{
    The turn starts with a role's first warpgroup, and goes round. Between teams, the place that
    they have reached in each channel goes with it. `sched.take_turn`
  }];
  let assemblyFormat = "attr-dict";
}

def Sched_PassTurnOp : Sched_Op<"pass_turn"> {
  let summary = "Gives the turn to the role's next warpgroup";
  let description = "`sched.pass_turn`";
  let assemblyFormat = "attr-dict";
}

def Sched_GuardOp : Sched_Op<"guard", [HasParent<"::mlir::scf::ForOp">]> {
  let summary = "Ends this iteration of a loop, with what it carries unchanged, unless the condition holds";
  let description = [{
    A loop has at most one, and nothing before it has an effect. Becomes an `scf.if` before it is
    emitted. `sched.guard %selected`
  }];
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}

def Sched_LaneOp : Sched_Op<"lane", [Pure]> {
  let summary = "The number of each thread within its warp";
  let description = [{
    The one scalar that differs between threads. What follows from it may lead only to a
    `sched.skip`. `%lane = sched.lane`
  }];
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def Sched_SkipOp : Sched_Op<"skip", [HasParent<"::mlir::scf::ForOp">]> {
  let summary = "Chooses which iteration of a loop comes next";
  let description = [{
    Lane `i` says whether it wants the iteration that is `i + 1` steps on. The loop goes on with the
    first that is wanted, or else 32 steps on; `found` tells which. A loop has at most one.
    `%found = sched.skip %wanted`
  }];
  let arguments = (ins I1:$wanted);
  let results = (outs I1:$found);
  let assemblyFormat = "$wanted attr-dict";
}

def Sched_UndefinedOp : Sched_Op<"undefined", [Pure]> {
  let summary = "A value that is never looked at";
  let description = "`%t = sched.undefined : tensor<128x256xf32, #layout>`";
  let results = (outs AnyType:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}
