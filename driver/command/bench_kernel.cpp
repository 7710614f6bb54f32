// `kiln bench` on a kernel file: checks and times one kernel on random tensors, with no Python.
#include "driver/command/bench.h"
#include "driver/command/workload.h"
#include "runtime/base/error.h"
#include "runtime/call/binder.h"

#include <fmt/ranges.h>

#include <fnmatch.h>
#include <unistd.h>

namespace kiln::command {
namespace {

using driver::DeviceKind;

/// Past this many bytes of tensors, a CPU takes too long over a kernel.
constexpr double mostForCpu = 16 << 20;

void requireRoom(double needed, double available, std::string_view where) {
  if (needed > available)
    fail("the tensors need {:.3g} GB {}, which has room for {:.3g} GB", 1e-9 * needed, where,
         1e-9 * available);
}

/// A captured call is told from the others by the start of its UUID.
std::string caseName(const Selection &selection) {
  const std::string &kernel = selection.signature.name;
  return selection.captured ? kernel + "-" + selection.captured->record().uuid.substr(0, 8)
                            : kernel;
}

class KernelBench {
public:
  KernelBench(KernelOptions call, const BenchOptions &options)
      : options(options), which(std::move(call)), selection(which),
        result{.family = which.file.empty() ? "capture" : std::filesystem::path(which.file).stem(),
               .name = caseName(selection),
               .bytes = bytesNeeded(selection),
               .candidates = {{.name = "kiln"}}} {
    for (const std::filesystem::path &output : resultFiles(options))
      selection.refuseToOverwrite(output);
    // The arguments, the results, and the results of the reference.
    requireRoom(3 * result.bytes, 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                "on the host");
  }

  const bench::Case &described() const { return result; }

  /// Runs in the job's process.
  void run(int channel) {
    bench::Report report{.setup = {.method = options.method,
                                   .constants = fmt::to_string(fmt::join(options.definitions, " ")),
                                   .seed = options.seed,
                                   .commit = bench::currentCommit()},
                         .remaining = {result.name}};
    if (!options.list) {
      DeviceKind kind = driver::defaultDeviceKind();
      auto &device = dynamic_cast<PtxDevice &>(driver::openDevice(kind));
      if (kind == DeviceKind::Gpu) {
        report.setup.card = bench::describeCard(0);
        report.setup.card->roofline = bench::measureRoofline(device);
      }
      bench::send(report, channel);
      try {
        checkAndTime(device, report.setup.card);
      } catch (const Error &error) {
        result.candidates[0].failure = error.what();
      }
    }
    bench::send({report.setup, {result}}, channel);
  }

private:
  void checkAndTime(PtxDevice &device, const std::optional<bench::Testbed> &card) {
    if (!card && result.bytes > mostForCpu)
      fail("there is no GPU, and the simulator checks at most {} MiB of tensors; "
           "give smaller sizes with -D",
           mostForCpu / (1 << 20));
    if (card) {
      result.sets = setsFor(options.method, result.bytes, card->l2Bytes);
      requireRoom(result.sets * result.bytes, bench::freeMemory(), "on the GPU");
    }
    countFlops(device.target());
    completeTensors(selection, tensors, options.seed);
    poisonOutputs();
    check(device);
    if (card)
      time(device);
  }

  /// Those of the dots, unless their number depends on inputs that are going to be random.
  void countFlops(Target target) {
    Guard guard = Binder(selection.signature).assume(selection.arguments);
    auto work =
        selection.library.explain(selection.signature.name, guard, target, selection.values()).work;
    if (work && work->isComplete()) {
      result.flops = work->dotFlops;
      result.arithmetic = work->dotType;
    }
  }

  /// All ones is NaN in every float type.
  void poisonOutputs() {
    for (const Parameter &parameter : selection.signature.parameters)
      if (parameter.kind == Parameter::Kind::Out && tensors.contains(parameter.name))
        std::ranges::fill(tensors.at(parameter.name).bytes(), std::byte{0xff});
  }

  void check(PtxDevice &device) {
    NamedTensors results = execute(selection, device);
    // Every GPU runs the code of one of these two, and holds its plans.
    const Card &own = cardOf(device.target());
    const Card &plain =
        cardOf(own.sharedBytes < cards[0].sharedBytes ? Target::Sm86 : Target::Sm80);
    if (result.bytes <= mostForCpu)
      checkResults(selection, results, driver::openDevice(DeviceKind::Interp), "the interpreter");
    else
      checkResults(selection, results, driver::openDevice(DeviceKind::Gpu, 0, plain.target),
                   fmt::format("the {} build", plain.name));
  }

  void time(Device &gpu) {
    gpu.reports().redirectPrints([](const std::string &) {});
    std::vector<DeviceArguments> sets;
    for (int set = 0; set < result.sets; ++set)
      sets.emplace_back(selection, gpu);
    gpu.synchronize();

    bench::OwnedStream stream = bench::makeStream();
    auto enqueue = [&](int call) {
      selection.kernel.call(sets[call % sets.size()].view(), gpu, stream.get());
    };
    result.candidates[0].record = options.method.graphs ? bench::recordGraph(stream.get(), enqueue)
                                                        : bench::recordCalls(enqueue);
    timeInTurn(result.candidates, result.sets, options.method,
               *bench::makeEventClock(stream.get()));
    gpu.synchronize();
  }

  const BenchOptions &options;
  KernelOptions which;
  Selection selection;
  NamedTensors tensors;
  bench::Case result;
};

} // namespace

std::optional<bench::Job> kernelJob(const KernelOptions &which, const BenchOptions &options) {
  const bench::Case result = KernelBench(which, options).described();
  auto matches = [&](const std::string &glob) {
    return fnmatch(glob.c_str(), result.name.c_str(), 0) == 0 ||
           fnmatch(glob.c_str(), result.fullName().c_str(), 0) == 0;
  };
  if (!options.filters.empty() && std::ranges::none_of(options.filters, matches))
    return std::nullopt;
  // The job loads the call anew, so that a capture's tensors are not all in memory at once.
  return bench::Job{result.family, result.name, [which, &options](size_t, int channel) {
                      KernelBench(which, options).run(channel);
                    }};
}

} // namespace kiln::command
