// Writes a compiled kernel as C: one function, and the data that the runtime launches it from.
#pragma once

#include "runtime/c/exported.h"

namespace kiln::codegen {

/// Both files start with this, which tells them from files that a person wrote.
inline constexpr std::string_view cSignature = "// Written by `kiln build --emit c`.";

struct CSource {
  std::string header;
  /// It repeats the header's declaration, so it compiles by itself, as C99 or as C++.
  std::string source;
};

/// The function is `NAME_launch`. It takes the tensors that the variants have, the run-time scalars
/// and any sizes that those leave open; `kernel.inputs` is filled in here.
CSource emitC(Exported kernel, std::string_view name);

} // namespace kiln::codegen
