#ifndef KILN_SCHED_TD
#define KILN_SCHED_TD

include "dialect/layout/attributes.td"
include "dialect/tile/tile.td"
include "mlir/IR/EnumAttr.td"

def Sched_Dialect : Dialect {
  let name = "sched";
  let cppNamespace = "::kiln::sched";
  let summary = "How programs run on a GPU: launches, roles, channels and shared memory";
  let description = [{
    A scheduled kernel keeps the `tile` ops that need no cooperation between warps, now on tiles
    with layouts, and spells out everything else with the ops of this dialect. Each lowers to PTX
    by itself, so what is printed is what runs.

    Slot numbers and barrier phases are left out. A channel is used in order, so each end counts
    for itself, and a schedule stays right through any control flow that both ends share.

    The dialect also marks ops of others. `sched.card` on a kernel names the card that it is
    compiled for, `sched.tactics` the tactics that its passes are to use, and `sched.offers` those
    that they found a place for. A `sched.rounded` product never fuses with a sum. A `sched.streamed` load reads
    what nothing will read again, and so keeps it out of L1; such a store is the first to leave L2. A `sched.prefetched` load gives nothing, and only
    brings its tile to L2. A `sched.staggered` reduction finishes
    each thread's first row before it starts on the others. A `sched.contested` store may meet itself in another
    block, at an element that both pieces of a scatter name.
  }];
  let dependentDialects = ["::kiln::layout::LayoutDialect", "::kiln::tile::TileDialect"];
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

def Sched_Buffer : TypeDef<Sched_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "a tile in shared memory";
  let description = "`!sched.buffer<tensor<128x64xbf16>, <inner = 1, swizzle = 128>>`";
  let parameters = (ins "::mlir::RankedTensorType":$tile, Layout_Shared:$layout);
  let assemblyFormat = "`<` $tile `,` $layout `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// A buffer with the widest swizzle that its rows allow, up to `maxSwizzle`.
    static BufferType holding(::llvm::ArrayRef<int64_t> shape, ::mlir::Type element, int64_t inner,
                              int64_t maxSwizzle = 128);
    /// Panels start at multiples of 128 bytes, and hold whole periods of the swizzle or less than one.
    static bool fitsPanels(int64_t rows, int64_t swizzle);

    ::llvm::ArrayRef<int64_t> getShape() const { return getTile().getShape(); }
    int64_t getInner() const { return getLayout().getInner(); }
    int64_t getSwizzle() const { return getLayout().getSwizzle(); }
    int64_t getElementBytes() const;
    int64_t getBytes() const { return getTile().getNumElements() * getElementBytes(); }
    int64_t getRows() const { return getTile().getNumElements() / getShape()[getInner()]; }
    /// The elements in a row of one panel.
    int64_t getPanelWidth() const;
    int64_t getAlignment() const { return getSwizzle() ? 8 * getSwizzle() : 16; }
    /// The byte at which an element lies before the swizzle. Positions may be negative.
    int64_t getOffset(::llvm::ArrayRef<int64_t> position) const;
  }];
}

def Sched_Channel : TypeDef<Sched_Dialect, "Channel"> {
  let mnemonic = "channel";
  let summary = "a ring of slots, each holding these buffers";
  let description = "`!sched.channel<!buffer, !buffer1>`";
  let parameters = (ins ArrayRefParameter<"BufferType">:$buffers);
  let assemblyFormat = "`<` $buffers `>`";
  let extraClassDeclaration = [{
    /// Where a buffer starts in its slot; one past the last buffer gives the size of a slot.
    int64_t getOffset(size_t buffer) const;
    int64_t getSlotBytes() const { return getOffset(getBuffers().size()); }
  }];
}

def Sched_Token : TypeDef<Sched_Dialect, "Token"> {
  let mnemonic = "token";
  let summary = "a tile that an asynchronous dot is still computing";
  let description = [{
    Only a `sched.wait` turns it into the tile, and only a further dot can add to it meanwhile.
    `!sched.token<tensor<128x256xf32, #layout>>`
  }];
  let parameters = (ins "::mlir::RankedTensorType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

def Sched_Map : TypeDef<Sched_Dialect, "Map"> {
  let mnemonic = "map";
  let summary = "a tensor map, through which TMA sees a tensor";
  let description = "`!sched.map`";
}

def Sched_Unit : I32EnumAttr<"Unit", "the instructions that compute a dot", [
  I32EnumAttrCase<"Fma", 0, "fma">, I32EnumAttrCase<"Mma", 1, "mma">,
  I32EnumAttrCase<"Wgmma", 2, "wgmma">]> {
  let cppNamespace = "::kiln::sched";
}

def Sched_Receivers : I32EnumAttr<"Receivers", "who gets the result of a sched.combine", [
    I32EnumAttrCase<"All", 0, "all">, I32EnumAttrCase<"First", 1, "first">,
    I32EnumAttrCase<"Scattered", 2, "scattered">]> {
  let cppNamespace = "::kiln::sched";
}

#endif
