#include "test/fuzz/generator/shrink.h"

#include <gtest/gtest.h>

namespace kiln::fuzz {
namespace {

const std::string program = R"(# Seed 1
def helper(p0):
    return p0

@kernel
def fuzz(
    x0: f32[N],
    y1: Out[f32[N]],
):
    for m in grid(tiles(N, 8)):
        v2 = x0[m]
        for i in range(2):
            print(i)
        if N > 1:
            v3 = helper(v2) + 1
            y1[m] = fault(v3)
)";

/// Stands in for a compiler that fails on `fault`, in a program that defines what it uses.
bool fails(const std::string &source) {
  auto has = [&](const std::string &text) { return source.find(text) != std::string::npos; };
  return has("fault") && has("v3 =") && has("v2 =") && has("x0:") && has("y1:") &&
         (has("def helper") || !has("helper("));
}

TEST(Shrink, DropsLinesAndBlocksAndLiftsBranches) {
  EXPECT_EQ(shrink(program, /*shortenChains=*/false, fails), R"(# Seed 1
def helper(p0):
    pass

@kernel
def fuzz(
    x0: f32[N],
    y1: Out[f32[N]],
):
    for m in grid(tiles(N, 8)):
        v2 = x0[m]
        v3 = helper(v2) + 1
        y1[m] = fault(v3)
)");
}

TEST(Shrink, ShortensChainsAndThenDropsWhatTheyNeeded) {
  const std::string shrunk = shrink(program, /*shortenChains=*/true, fails);
  EXPECT_NE(shrunk.find("v3 = v2\n"), std::string::npos);
  EXPECT_EQ(shrunk.find("helper"), std::string::npos);
}

} // namespace
} // namespace kiln::fuzz
