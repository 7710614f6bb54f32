#ifndef KILN_TILE_TD
#define KILN_TILE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::kiln::tile";
  let summary = "Sequential programs on tiles: what users write";
  let description = [{
    A tile is a builtin `tensor` of static shape, and a tile with no axes is a plain scalar.
    Integers are signless; an op for which the sign matters says `unsigned`. Control flow is
    `scf.if`, `scf.for` and `scf.while`. Arithmetic is `arith` and `math` wherever their meaning is
    the language's, and an op of this dialect where theirs is undefined on some input.

    Threads, shared memory and synchronisation are left out: a program behaves as if one thread ran
    it. Spans are left out too, as they only ever are a start and a stop in a subscript.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect", "::mlir::scf::SCFDialect"
  ];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
  let hasConstantMaterializer = 1;
}

def Tile_Memory : TypeDef<Tile_Dialect, "Memory"> {
  let mnemonic = "memory";
  let summary = "a tensor in global memory";
  let description = [{
    Has a rank and an element type, which is written `ui8` and so on where it is unsigned. Its
    extents are operands of the op that defines it, so it never passes through control flow.
  }];
  let parameters = (ins "int64_t":$rank, "::mlir::Type":$element);
  let assemblyFormat = "`<` $rank `,` $element `>`";
}

def Tile_Facts : AttrDef<Tile_Dialect, "Facts"> {
  let mnemonic = "facts";
  let summary = "what the launch has checked about a tensor";
  let description = [{
    `unit_axis` has stride 1 (-1: none has). `aligned`: the address and the other strides are
    multiples of 16 bytes. `whole_vectors`: so is the unit axis's extent. `small`: extents and
    strides fit an `i32` with room to spare.
  }];
  let parameters = (ins "int":$unit_axis, "bool":$aligned, "bool":$whole_vectors, "bool":$small);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Tile_Scalar : AnyTypeOf<[AnySignlessInteger, AnyFloat], "scalar">;
def Tile_Tile : StaticShapeTensorOf<[Tile_Scalar]>;
def Tile_Value : AnyTypeOf<[Tile_Scalar, Tile_Tile], "scalar or tile">;
def Tile_Integers : AnyTypeOf<[AnySignlessInteger, StaticShapeTensorOf<[AnySignlessInteger]>]>;
def Tile_Indices : AnyTypeOf<[I64, StaticShapeTensorOf<[I64]>]>;
def Tile_Mask : AnyTypeOf<[I1, StaticShapeTensorOf<[I1]>]>;

def Tile_Access : OpInterface<"Access"> {
  let cppNamespace = "::kiln::tile";
  let description = "A load, store or atomic update of a subscripted tensor.";
  let methods = [
    InterfaceMethod<"", "::mlir::TypedValue<::kiln::tile::MemoryType>", "getMemory">,
    InterfaceMethod<"", "::mlir::OperandRange", "getIndices">,
    InterfaceMethod<"", "::mlir::OperandRange", "getStops">,
    InterfaceMethod<"", "::llvm::ArrayRef<int64_t>", "getAxes">,
    InterfaceMethod<"", "::mlir::Value", "getMask">,
    InterfaceMethod<"The value loaded, or the value stored.", "::mlir::Value", "getTile">,
  ];
  let extraClassDeclaration = [{
    /// One subscript for each axis of the tensor.
    ::llvm::SmallVector<Subscript> getSubscripts();
  }];
}

#endif
