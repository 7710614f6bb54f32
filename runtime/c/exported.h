// A kernel as `kiln build --emit c` stores it, and the runtime's C library reads it back.
#pragma once

#include "runtime/base/menu.h"
#include "runtime/base/variant.h"

namespace kiln {

struct Exported {
  /// A parameter of the C function.
  struct Input {
    /// The member of `kiln_argument` that holds it.
    enum class Kind : uint8_t { Tensor, Integer, Natural, Real };
    Kind kind{};
    /// In the signature.
    size_t position = 0;
  };

  Signature signature;
  std::vector<Input> inputs;
  /// The constants and types that the export was given. The rest are worked out at each call, as
  /// a default may follow from sizes, and a call that arrives at other values is refused.
  std::map<std::string, Literal> constants;
  Target target{};
  /// The most specialised comes first.
  std::vector<Variant> variants;
  Menus menus;
};

/// Everything but the variants' PTX, which is kept as text beside it.
std::string saveDescription(Exported kernel);

/// Fails if it was saved in another format.
Exported loadDescription(std::string_view bytes);

} // namespace kiln
