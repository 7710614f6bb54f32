// Launches that start before the one ahead of them has ended.
#include "test/runtime/simulator/harness.h"

namespace kiln::sim {
namespace {

using testing::HasSubstr;

const std::string wait = "griddepcontrol.wait;", admit = "griddepcontrol.launch_dependents;";
const std::string write = "st.global.b32 [%d0], %t;", read = "ld.global.b32 %r0, [%d0];";
const std::string readNonCoherent = "ld.global.nc.b32 %r0, [%d0];";
const std::string readInput = "ld.global.nc.b32 %r0, [%a1];";

/// The first fault of some launches, each of which overlaps unless it is the call's first and that
/// is `ordinary`. `%d0` points at the thread's own word of a writable tensor, and `%a1` at an
/// input.
std::string reportOf(std::initializer_list<std::string> launches, bool ordinary = true) {
  Harness harness;
  harness.pass(harness.output("out", DType::U32, {64}, false));
  harness.pass(harness.input("in", DType::U32, {1}, [](int64_t) { return 0; }));
  for (const std::string &body : launches)
    if (std::string report =
            harness.run("mad.wide.u32 %d0, %t, 4, %a0; setp.eq.u32 %p0, %t, 0;" + body,
                        {.threads = 64, .overlap = !std::exchange(ordinary, false)});
        !report.empty())
      return report;
  return "";
}

TEST(Overlap, AnAccessHasToFollowTheWait) {
  EXPECT_EQ(reportOf({write, wait + read + write}), "");
  EXPECT_THAT(reportOf({write, read + wait}),
              HasSubstr("`out`, which a launch ahead writes, before any `griddepcontrol.wait`"));
  EXPECT_THAT(reportOf({write, write + wait}), reports("race on global memory"));
  EXPECT_THAT(reportOf({read, write + wait}), HasSubstr("which a launch ahead reads"));
  EXPECT_EQ(reportOf({read, read + readInput + wait}), "");
  EXPECT_THAT(reportOf({write, "cp.async.ca.shared.global [%s], [%d0], 4;" + wait}),
              HasSubstr("which a launch ahead writes"));
}

TEST(Overlap, ABarrierPassesTheWaitOn) {
  EXPECT_EQ(reportOf({write, "@%p0 " + wait + "bar.sync 0;" + read}), "");
  EXPECT_THAT(reportOf({write, "@%p0 " + wait + read}), reports("race on global memory"));
}

TEST(Overlap, NoWaitOrdersANonCoherentLoad) {
  EXPECT_THAT(reportOf({write, wait + readNonCoherent}), HasSubstr("orders no non-coherent load"));
  EXPECT_EQ(reportOf({read, wait + readNonCoherent}), "");
}

TEST(Overlap, ALaunchThatAdmitsTheNextBeforeItWaitsMakesAChain) {
  EXPECT_EQ(reportOf({write, wait + admit, wait + readNonCoherent}), "");
  EXPECT_THAT(reportOf({write, admit + wait, wait + readNonCoherent}),
              reports("race on global memory"));
  EXPECT_THAT(reportOf({write, admit + wait, read + wait}), reports("race on global memory"));
}

TEST(Overlap, TheLaunchAheadOfACallMayWriteAnyTensor) {
  EXPECT_EQ(reportOf({"prefetch.global.L2 [%a1];" + wait + read}, false), "");
  EXPECT_THAT(reportOf({wait + readInput}, false),
              HasSubstr("`in`, which the last launch before this call may write"));
}

} // namespace
} // namespace kiln::sim
