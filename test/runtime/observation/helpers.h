// A kernel to observe, and the environment to do it in.
#pragma once

#include "runtime/call/executor.h"
#include "test/runtime/helpers.h"

#include <filesystem>

namespace kiln::testing {

/// Gives each test a folder of its own, and undoes its settings.
class ObservationTest : public ::testing::Test {
protected:
  ObservationTest() {
    std::string pattern = ::testing::TempDir() + "kiln-XXXXXX";
    folder = mkdtemp(pattern.data());
  }
  ~ObservationTest() override {
    for (const char *name : variables)
      unsetenv(name);
    std::filesystem::remove_all(folder);
  }

  void set(const char *name, const std::string &value) {
    variables.push_back(name);
    setenv(name, value.c_str(), 1);
  }

  /// One launch of the entry `entry`, with a variant for each value of the constant `C`.
  static Module makeModule(const std::string &ptx = "") {
    static const Signature signature = {
        "k", {tensor("x", Kind::InOut, {named("N")}), constant("C", int64_t{0})}, {"N"}};
    const Variant variant = {.plan = {.slots = 1,
                                      .constants = {{0, 1}},
                                      .steps = {plan::Launch{"entry", 0, 0, false, 32}}},
                             .ptx = ptx};
    const Compile compile = [variant](const Guard &, Device &device) {
      return loadVariant(signature, variant, dynamic_cast<PtxDevice &>(device));
    };
    return {signature, compile, {{"k.tile", "# The source."}}};
  }

  std::filesystem::path folder;

private:
  std::vector<const char *> variables;
};

} // namespace kiln::testing
