// The arguments of one call, and the code that runs on them.
#pragma once

#include "runtime/base/device.h"

#include <functional>
#include <optional>
#include <string_view>
#include <variant>

namespace kiln {

/// What a caller passes for one parameter or size. `monostate` leaves it out, or passes `None`.
/// `uint64_t` is needed only for values that an `int64_t` cannot hold.
using Argument =
    std::variant<std::monostate, Tensor, bool, int64_t, uint64_t, double, DType, std::string_view>;

/// The most parameters and sizes, together, that a kernel may have.
inline constexpr size_t maxArguments = 128;

using Arguments = InlineVector<Argument, maxArguments>;

/// Makes the tensor at a position that the caller left out, in the device's memory. The caller
/// owns it. Any strides will do.
using AllocateOutput = std::function<Tensor(size_t position, DType type, const Dims &shape)>;

/// A string literal is viewed, not copied.
Argument argumentOf(const Literal &literal);

/// For messages, as in `True`, `1.5` or `f32[4, 8]`.
std::string describe(const Argument &argument);

/// Arguments stand in the order of the signature's parameters, followed by its sizes.
std::optional<size_t> positionOf(const Signature &signature, std::string_view name);
const std::string &nameAt(const Signature &signature, size_t position);

struct Guard;

/// Hears of each launch of a call, just before it is made.
class LaunchListener {
public:
  virtual void launching(const plan::Launch &launch, uint32_t blocks, uint32_t cluster) = 0;

protected:
  ~LaunchListener() = default;
};

/// A call whose arguments have been checked and completed.
struct Call {
  const Signature &signature;
  Device &device;
  Stream stream = nullptr;
  /// A `Tensor`, or nothing if it is absent; the `Bits` of a size or run-time scalar; the literal
  /// of a constant; the `DType` of a type parameter.
  Arguments arguments;
  LaunchListener *listener = nullptr;
  /// Of the variant that runs it, once that is known.
  const Guard *chosen = nullptr;

  const Tensor &tensorAt(size_t position) const { return std::get<Tensor>(arguments[position]); }
  Bits bitsAt(size_t position) const { return std::get<Bits>(arguments[position]); }

  const Tensor &tensor(std::string_view name) const;
  /// A size or a run-time scalar.
  Bits scalar(std::string_view name) const;
};

/// A variant made ready for one device.
class Executable {
public:
  virtual ~Executable() = default;

  /// May be called by several threads at once. No written tensor overlaps another argument,
  /// except as `allowsInPlace` says.
  virtual void run(const Call &call) = 0;
  /// Whether the input at one position may be the very view that is written at another.
  virtual bool allowsInPlace(size_t input, size_t written) const { return false; }
};

} // namespace kiln
