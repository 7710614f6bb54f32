// From the arguments of a generated C function to `Module::call`.
#include "runtime/c/boundary.h"
#include "runtime/c/exported.h"
#include "runtime/call/module.h"

#include <bit>

namespace kiln::c {
namespace {

static_assert(KILN_BF16 == static_cast<int>(DType::BF16) && KILN_E8M0 + 1 == dtypeNames.size());
static_assert(std::extent_v<decltype(kiln_tensor::shape)> == maxRank);

class Kernel {
public:
  explicit Kernel(Exported description)
      : exported(std::move(description)),
        module(exported.signature, std::move(exported.variants), std::move(exported.menus)) {
    for (const Exported::Input &input : exported.inputs)
      count = std::max(count, input.position + 1);
    for (const auto &[name, literal] : exported.constants) {
      constants.emplace_back(positionOf(exported.signature, name).value(), argumentOf(literal));
      count = std::max(count, constants.back().first + 1);
    }
  }

  void call(PtxDevice &device, Stream stream, const kiln_argument *given) {
    if (const Card &card = cardOf(exported.target);
        !card.runsOn(cardOf(device.target()).capability))
      fail("{}: it was exported for {}, which {} does not run; use --target {}",
           exported.signature.name, card.name, device.name(), cardOf(device.target()).name);
    Arguments arguments;
    for (size_t i = 0; i < count; ++i)
      arguments.push_back(std::monostate());
    for (const auto &[position, constant] : constants)
      arguments[position] = constant;
    for (const auto [kind, position] : exported.inputs)
      take(kind, position, *given++, arguments[position]);
    module.call(arguments, device, stream);
  }

private:
  using Kind = Exported::Input::Kind;

  void take(Kind kind, size_t position, kiln_argument given, Argument &argument) const {
    if (kind == Kind::Integer)
      argument = given.integer;
    else if (kind == Kind::Natural)
      argument = given.natural;
    else if (kind == Kind::Real)
      argument = given.real;
    else if (given.tensor)
      view(position, *given.tensor, argument.emplace<Tensor>());
  }

  void view(size_t position, const kiln_tensor &given, Tensor &tensor) const {
    const auto type = std::bit_cast<unsigned>(given.type);
    const auto rank = static_cast<unsigned>(given.rank);
    if (type >= dtypeNames.size() || rank > maxRank)
      fail("{}: '{}' is no tensor: its type is {} and its rank {}", exported.signature.name,
           nameAt(exported.signature, position), type, given.rank);
    tensor.data = static_cast<std::byte *>(given.data);
    tensor.type = static_cast<DType>(type);
    for (size_t axis = 0; axis < rank; ++axis) {
      tensor.shape.push_back(given.shape[axis]);
      tensor.strides.push_back(given.strides ? given.strides[axis] : 0);
    }
    bytesOf(tensor.type, tensor.shape); // Refuses extents that are negative or overflow.
    if (!given.strides)
      tensor.strides = Tensor::rowMajor(nullptr, tensor.type, tensor.shape).strides;
  }

  Exported exported;
  Module module;
  /// By position. Strings view those of `exported`.
  std::vector<std::pair<size_t, Argument>> constants;
  /// One past the last position that a call fills.
  size_t count = 0;
};

/// Like the code that it loads, a kernel lasts as long as the process.
Kernel &load(kiln_kernel &kernel) {
  const std::atomic_ref loaded(kernel.loaded);
  if (!loaded.load(std::memory_order_acquire)) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    if (!loaded.load()) {
      Exported exported = loadDescription(
          {reinterpret_cast<const char *>(kernel.description), kernel.description_bytes});
      for (size_t i = 0; i < exported.variants.size(); ++i)
        exported.variants[i].ptx = kernel.ptx[i];
      loaded.store(new Kernel(std::move(exported)));
    }
  }
  return *static_cast<Kernel *>(loaded.load(std::memory_order_acquire));
}

} // namespace
} // namespace kiln::c

int kiln_call(kiln_kernel *kernel, kiln_device *device, kiln_stream stream,
              const kiln_argument *arguments) {
  using namespace kiln::c;
  return guarded([&] { load(*kernel).call(deviceOf(device), stream, arguments); });
}
