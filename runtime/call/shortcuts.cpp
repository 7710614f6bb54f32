#include "runtime/call/shortcuts.h"

#include "runtime/call/chain.h"

#include <bit>
#include <utility>

namespace kiln {
namespace {

using Reaches = decltype(Shortcut::reaches);

/// A full table replaces its oldest shortcut.
struct Table {
  static constexpr size_t size = 64;

  /// Zero marks a free place.
  std::array<uint64_t, size> hashes{};
  std::array<ShortcutSearch::Key, size> keys;
  std::array<Shortcut, size> shortcuts;
  size_t next = 0;
};

/// A plain pointer, since a kernel may still be called after its thread's destructors have run.
thread_local Table *threadTable = nullptr;

Table &table() {
  if (!threadTable) {
    static thread_local struct Owner {
      ~Owner() { delete std::exchange(threadTable, nullptr); }
    } owner;
    threadTable = new Table;
  }
  return *threadTable;
}

/// No fact asks for more alignment than an allocation has.
uint64_t alignmentOf(const Tensor &tensor) {
  const auto address = std::bit_cast<uintptr_t>(tensor.data);
  return address ? std::countr_zero(address | 256) : 64;
}

} // namespace

const Tensor *ShortcutSearch::tensorAt(size_t position) const {
  for (const Shortcut::Output &output : outputs)
    if (output.position == position)
      return &output.tensor;
  return position < given.size() ? std::get_if<Tensor>(&given[position]) : nullptr;
}

bool ShortcutSearch::areApart(std::span<const Shortcut::Reach> reaches) const {
  InlineVector<ByteRange, Shortcut::maxTensors> ranges;
  for (const Shortcut::Reach &reach : reaches) {
    std::byte *address = tensorAt(reach.position)->data;
    const ByteRange range{address + reach.begin, address + reach.end};
    for (size_t other = 0; other < ranges.size(); ++other)
      if ((reach.written || reaches[other].written) && range.intersects(ranges[other]))
        return false;
    ranges.push_back(range);
  }
  return true;
}

/// Nothing unless the call runs on the very tensors that were given or allocated.
std::optional<Reaches> ShortcutSearch::reachesOf(const Call &call) const {
  Reaches reaches;
  for (size_t i = 0; i < call.signature.parameters.size(); ++i) {
    if (!std::holds_alternative<Tensor>(call.arguments[i]))
      continue;
    const Tensor *tensor = tensorAt(i);
    if (!tensor || tensor->data != call.tensorAt(i).data || reaches.size() == Shortcut::maxTensors)
      return std::nullopt;
    const auto [begin, end] = tensor->range();
    reaches.push_back({i, begin - tensor->data, end - tensor->data,
                       call.signature.parameters[i].kind != Parameter::Kind::In});
  }
  return reaches;
}

ShortcutSearch::ShortcutSearch(uint64_t owner, std::span<const Argument> given, Device &device)
    : given(given), device(device), key{owner, std::bit_cast<uint64_t>(&device)} {
  constexpr size_t mostForOne = 1 + 2 * maxRank;
  for (const Argument &argument : given) {
    const auto *text = std::get_if<std::string_view>(&argument);
    if (key.size() + mostForOne + (text ? text->size() : 0) > maxKeyWords)
      return;
    add(argument);
  }
  for (const uint64_t word : key)
    hash = std::rotl(hash, 7) + word;
  hash += hash == 0;
}

/// The first word of an argument says what it is, and so how many more it has.
void ShortcutSearch::add(const Argument &argument) {
  const uint64_t kind = argument.index();
  if (const auto *tensor = std::get_if<Tensor>(&argument)) {
    key.push_back(kind | static_cast<uint64_t>(tensor->type) << 8 | tensor->rank() << 16 |
                  alignmentOf(*tensor) << 24);
    for (size_t axis = 0; axis < tensor->rank(); ++axis) {
      key.push_back(tensor->shape[axis]);
      key.push_back(tensor->strides[axis]);
    }
    return;
  }
  key.push_back(kind);
  std::visit(
      [&]<class T>(const T &value) {
        if constexpr (std::is_same_v<T, std::string_view>) {
          key.push_back(value.size());
          for (const char letter : value)
            key.push_back(letter);
        } else if constexpr (std::is_same_v<T, double>) {
          key.push_back(std::bit_cast<uint64_t>(value));
        } else if constexpr (std::is_scalar_v<T>) {
          key.push_back(static_cast<uint64_t>(value));
        }
      },
      argument);
}

Shortcut *ShortcutSearch::find() const {
  if (hash == 0)
    return nullptr;
  Table &known = table();
  for (size_t place = 0; place < Table::size; ++place)
    if (known.hashes[place] == hash && known.keys[place] == key)
      return &known.shortcuts[place];
  return nullptr;
}

Tensor ShortcutSearch::output(const AllocateOutput &allocate, size_t position, DType type,
                              const Dims &shape) {
  if (const Tensor *made = tensorAt(position))
    return *made;
  const Tensor made = allocate(position, type, shape);
  if (outputs.size() < Shortcut::maxTensors)
    outputs.push_back({position, made});
  return made;
}

/// Whether the new outputs differ from the earlier ones only in where they are.
bool ShortcutSearch::allocateAs(Shortcut::Outputs earlier, const AllocateOutput &allocate) {
  return allocate && std::ranges::all_of(earlier, [&](const Shortcut::Output &old) {
           const Tensor made = output(allocate, old.position, old.tensor.type, old.tensor.shape);
           return made.strides == old.tensor.strides &&
                  alignmentOf(made) == alignmentOf(old.tensor);
         });
}

bool ShortcutSearch::take(Stream stream, const AllocateOutput &allocate) {
  Shortcut *found = find();
  if (!found)
    return false;
  // An allocator may call kernels, whose shortcuts could take this one's place.
  const bool isReady =
      found->outputs.empty() || (allocateAs(found->outputs, allocate) && find() == found);
  Shortcut &shortcut = *found;
  if (!isReady || !areApart(shortcut.reaches)) {
    // The long way may find that they share no element, and would then keep a second copy.
    hash = 0;
    return false;
  }

  for (const auto [position, word] : shortcut.addresses)
    shortcut.words[word] = std::bit_cast<Bits>(tensorAt(position)->data);
  for (auto &[encoded, layout, position] : shortcut.maps) {
    if (std::exchange(layout.address, tensorAt(position)->data) != tensorAt(position)->data)
      static_cast<PtxDevice &>(device).encode(layout, encoded);
  }
  shortcut.request.stream = stream;
  if (shortcut.isChained)
    launchInChain(shortcut);
  else
    shortcut.entry->launch(shortcut.request);
  return true;
}

void ShortcutSearch::launchInChain(Shortcut &shortcut) const {
  Chain chain(static_cast<PtxDevice &>(device), shortcut.request.stream, /*hasScratch=*/false);
  for (const auto [position, begin, end, written] : shortcut.reaches) {
    std::byte *address = tensorAt(position)->data;
    chain.add({address + begin, address + end}, written);
  }
  for (const size_t word : shortcut.independent)
    shortcut.words[word] = chain.isIndependent();
  for (const auto [position, word] : shortcut.settled)
    shortcut.words[word] = chain.isSettled(tensorAt(position)->range());
  LaunchRequest request = shortcut.request;
  for (const size_t word : shortcut.leads) {
    shortcut.words[word] = chain.allowsLead();
    request.admitsEarly |= chain.allowsLead();
  }
  shortcut.entry->launch(request);
  chain.extend(request);
}

void ShortcutSearch::runAndKeep(Executable &executable, const Call &call) {
  auto *planned = dynamic_cast<Planned *>(&executable);
  const auto reaches = hash && planned ? reachesOf(call) : std::nullopt;
  if (!reaches || !areApart(*reaches))
    return executable.run(call);

  Table &known = table();
  const size_t place = known.next;
  known.hashes[place] = 0;
  if (!planned->runLeaving(call, known.shortcuts[place]))
    return;
  known.shortcuts[place].reaches = *reaches;
  known.shortcuts[place].outputs = outputs;
  known.keys[place] = key;
  known.hashes[place] = hash;
  known.next = (place + 1) % Table::size;
}

uint64_t ShortcutSearch::newOwner() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

} // namespace kiln
