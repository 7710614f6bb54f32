// Loads and stores of up to 16 bytes, in any memory space.
#pragma once

#include "codegen/ptx/builder.h"

namespace kiln::codegen {

/// A register, and a constant that the instruction adds to it for free.
struct Address {
  Val base;
  int64_t offset = 0;
};

/// Elements as the registers that memory instructions take: words, or less if they are few.
Vals pack(llvm::ArrayRef<Val> elements);
Vals unpack(llvm::ArrayRef<Val> words, mlir::Type element, size_t count);

/// Loads as many elements as `otherwise` has, which are the result where `guard` is false.
/// `instruction` is all of the opcode but its width.
Vals loadVector(llvm::StringRef instruction, Address address, Val guard,
                llvm::ArrayRef<Val> otherwise);

void storeVector(llvm::StringRef instruction, Address address, Val guard,
                 llvm::ArrayRef<Val> elements);

} // namespace kiln::codegen
