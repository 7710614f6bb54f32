// The table of cards: what each can hold, what it can do, and how fast. Everything that depends on
// the hardware asks a `Card` for a capacity or a feature, and never compares names.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kiln {

/// The index of a row of `cards`.
enum class Target : uint8_t { Sm80, Sm90a };

struct Card {
  Target target{};
  /// As `--target` and ptxas spell it.
  std::string_view name;
  /// The product whose data sheet gives the counts and rates below.
  std::string_view product;
  /// The compute capability, times ten, from which GPUs run its code; with `exclusive`, only those
  /// of that very one do.
  int capability = 0;
  bool exclusive = false;

  int64_t multiprocessors = 0;
  /// The most shared memory of one block.
  int64_t sharedBytes = 0;
  int64_t l2Bytes = 0;
  /// The most blocks in a cluster; 1 if there are no clusters.
  int64_t clusterBlocks = 1;

  /// Bulk copies of tensor blocks, and the mbarriers that count their bytes.
  bool tma = false;
  /// Warp specialisation: warps wait on mbarriers for each other, and trade registers.
  bool roles = false;
  /// Asynchronous matrix products by a warpgroup. Every card has FMA and `mma.sync`.
  bool wgmma = false;
  /// Programmatic dependent launch.
  bool dependentLaunch = false;
  bool stmatrix = false;
  bool fp8Conversions = false;
  /// Atomic sums of `bf16`, and of vectors.
  bool wideAtomics = false;

  /// The clock at which the rates below hold.
  double hertz = 0;
  double bytesPerSecond = 0;
  /// Dense operations a second: on the tensor cores by width of operand, and without them.
  double rate8 = 0, rate16 = 0, rateTf32 = 0, rateF32 = 0, rateF64 = 0;

  /// What the driver keeps of a multiprocessor's shared memory for each block on it.
  static constexpr int64_t reservedBytes = 1024;

  constexpr bool runsOn(int gpu) const { return exclusive ? gpu == capability : gpu >= capability; }

  /// The shared memory of each of several blocks on one multiprocessor.
  constexpr int64_t sharedBytesOfEach(int64_t blocks) const {
    return (sharedBytes + reservedBytes) / blocks / 1024 * 1024 - reservedBytes;
  }
};

/// From the oldest on.
inline constexpr std::array cards = {
    Card{.target = Target::Sm80,
         .name = "sm_80",
         .product = "A100 SXM 80GB",
         .capability = 80,
         .multiprocessors = 108,
         .sharedBytes = 163 << 10,
         .l2Bytes = 40 << 20,
         .hertz = 1.41e9,
         .bytesPerSecond = 2.039e12,
         .rate8 = 624e12,
         .rate16 = 312e12,
         .rateTf32 = 156e12,
         .rateF32 = 19.5e12,
         .rateF64 = 9.7e12},
    Card{.target = Target::Sm90a,
         .name = "sm_90a",
         .product = "H100 SXM",
         .capability = 90,
         .exclusive = true,
         .multiprocessors = 132,
         .sharedBytes = 227 << 10,
         .l2Bytes = 50 << 20,
         .clusterBlocks = 8,
         .tma = true,
         .roles = true,
         .wgmma = true,
         .dependentLaunch = true,
         .stmatrix = true,
         .fp8Conversions = true,
         .wideAtomics = true,
         .hertz = 1.83e9,
         .bytesPerSecond = 3.35e12,
         .rate8 = 1979e12,
         .rate16 = 989e12,
         .rateTf32 = 495e12,
         .rateF32 = 67e12,
         .rateF64 = 34e12},
};

/// What is compiled for when there is no GPU to ask.
inline constexpr Target defaultTarget = Target::Sm90a;

constexpr const Card &cardOf(Target target) { return cards[static_cast<size_t>(target)]; }

/// Null if there is none of that name.
constexpr const Card *cardNamed(std::string_view name) {
  for (const Card &card : cards)
    if (card.name == name)
      return &card;
  return nullptr;
}

} // namespace kiln
