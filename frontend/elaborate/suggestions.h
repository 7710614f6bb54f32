// What to write in place of a name that means nothing in Kiln.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>

#include <string>

namespace kiln::frontend {

/// Kiln's way to do what a name does in NumPy, PyTorch or Triton, or where the standard library has
/// that name. Empty if there is neither.
std::string counterpartOf(llvm::StringRef name);

/// The end of the error for an unknown name, given the program's own names and the built-in ones.
std::string remedyForName(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> own,
                          llvm::ArrayRef<llvm::StringRef> builtIn);

} // namespace kiln::frontend
