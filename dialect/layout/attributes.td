#ifndef KILN_LAYOUT_TD
#define KILN_LAYOUT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/DialectBase.td"
include "mlir/IR/TensorEncoding.td"

def Layout_Dialect : Dialect {
  let name = "layout";
  let cppNamespace = "::kiln::layout";
  let summary = "Where the elements of a tile live";
  let description = [{
    There is one kind of layout for registers and one for shared memory. Slices, dot operands and
    accumulators have no kinds of their own: they are particular lists of digits, so that two
    values need a conversion only when their elements really live in different places.
  }];
  let useDefaultAttributePrinterParser = 1;
}

def Layout_Registers : AttrDef<Layout_Dialect, "Registers",
                               [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let mnemonic = "registers";
  let summary = "the encoding of a tile that is spread over threads";
  let description = [{
    The digits of the register, lane and warp numbers, least significant first. `4 on 1 by 2` has
    four values, each a step of 2 along axis 1; a bare `4` makes four replicas. The digits of an
    axis count through it without gaps, and what they cover past its extent is padding.

    ```mlir
    #layout.registers<register = [8 on 1 by 1], lane = [8 on 1 by 8, 4 on 0 by 1], warp = [4]>
    ```
  }];
  let parameters = (ins "Layout":$layout);
  let hasCustomAssemblyFormat = 1;
}

def Layout_Shared : AttrDef<Layout_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "the arrangement of a tile in shared memory";
  let description = [{
    Axis `inner` is contiguous, and the others number the rows in row-major order. With a `swizzle`
    of 16, 32, 64 or 128, rows are cut into panels that many bytes wide, which follow one another,
    and the 16-byte pieces of each row are permuted as TMA and wgmma expect. 0 leaves rows whole.

    ```mlir
    #layout.shared<inner = 1, swizzle = 128>
    ```
  }];
  let parameters = (ins "int64_t":$inner, "int64_t":$swizzle);
  let assemblyFormat = "`<` struct(params) `>`";
}

#endif
