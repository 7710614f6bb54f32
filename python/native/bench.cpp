#include "python/native/bench.h"

#include "driver/bench/present.h"
#include "driver/bench/supervisor.h"
#include "driver/library/library.h"
#include "runtime/call/chain.h"

#include <utility>

namespace kiln::python {
namespace {

template <class... Targets>
void unpack(PyObject *tuple, const char *format, Targets *...targets) {
  if (!PyArg_ParseTuple(tuple, format, targets...))
    throwPending();
}

bench::Record recordWith(PyObject *record) {
  return [record](int calls) -> bench::Replay {
    std::shared_ptr<PyObject> replay = own(PyObject_CallFunction(record, "i", calls));
    return [replay] { own(PyObject_CallNoArgs(replay.get())); };
  };
}

bench::Candidate candidateOf(PyObject *tuple) {
  const char *name = nullptr, *failure = nullptr;
  PyObject *error = nullptr, *record = nullptr;
  unpack(tuple, "sOsO", &name, &error, &failure, &record);
  bench::Candidate candidate{.name = name, .failure = failure};
  if (error != Py_None)
    candidate.error = PyFloat_AsDouble(error);
  if (record != Py_None)
    candidate.record = recordWith(record);
  return candidate;
}

} // namespace

PyObject *beginReport(PyObject *, PyObject *arguments) {
  return guarded([&] {
    auto report = std::make_unique<bench::Report>();
    bench::Setup &setup = report->setup;
    const char *family = nullptr, *constants = nullptr, *peers = nullptr;
    int onGpu = 0, cold = 0, graphs = 0;
    unpack(arguments, "sssip(ddipp)", &family, &constants, &peers, &setup.seed, &onGpu,
           &setup.method.warmUpMs, &setup.method.measureMs, &setup.method.callsPerGraph, &cold,
           &graphs);
    setup.constants = constants;
    setup.peers = peers;
    setup.commit = bench::currentCommit();
    setup.method.cold = cold;
    setup.method.graphs = graphs;
    if (onGpu) {
      setup.card = bench::describeCard(0);
      setup.card->roofline = bench::measureRoofline(
          dynamic_cast<PtxDevice &>(driver::openDevice(driver::DeviceKind::Gpu)));
    }
    Object heading = makeString(formatHeading(setup, family));
    return own(Py_BuildValue("OO", makeCapsule(std::move(report)).get(), heading.get()));
  });
}

PyObject *separateCalls(PyObject *, PyObject *) {
  Chain::separateCalls();
  Py_RETURN_NONE;
}

PyObject *setsFor(PyObject *, PyObject *arguments) {
  return guarded([&] {
    PyObject *capsule = nullptr;
    double bytes = 0;
    unpack(arguments, "Od", &capsule, &bytes);
    const bench::Setup &setup = contentsOf<bench::Report>(capsule).setup;
    return own(PyLong_FromLong(bench::setsFor(setup.method, bytes, setup.card.value().l2Bytes)));
  });
}

PyObject *addCase(PyObject *, PyObject *arguments) {
  return guarded([&] {
    PyObject *capsule = nullptr, *candidates = nullptr;
    const char *family = nullptr, *name = nullptr, *arithmetic = "";
    uintptr_t stream = 0;
    bench::Case added;
    unpack(arguments, "OssddikO|s", &capsule, &family, &name, &added.flops, &added.bytes,
           &added.sets, &stream, &candidates, &arithmetic);
    bench::checkArithmetic(arithmetic);
    added.arithmetic = arithmetic;
    auto &report = contentsOf<bench::Report>(capsule);
    added.family = family;
    added.name = name;
    for (Py_ssize_t i = 0; i < PyList_Size(candidates); ++i)
      added.candidates.push_back(candidateOf(PyList_GetItem(candidates, i)));
    timeInTurn(added.candidates, added.sets, report.setup.method,
               *bench::makeEventClock(reinterpret_cast<Stream>(stream)));
    return makeString(formatRows(report, report.cases.emplace_back(std::move(added))));
  });
}

PyObject *sendReport(PyObject *, PyObject *arguments) {
  return guarded([&] {
    PyObject *capsule = nullptr, *remaining = nullptr;
    int channel = 0;
    unpack(arguments, "OiO", &capsule, &channel, &remaining);
    auto &report = contentsOf<bench::Report>(capsule);
    bench::Report news{report.setup, std::exchange(report.cases, {})};
    for (Py_ssize_t i = 0; i < PyList_Size(remaining); ++i)
      news.remaining.emplace_back(textOf(PyList_GetItem(remaining, i)));
    send(news, channel);
    return share(Py_None);
  });
}

PyObject *endReport(PyObject *, PyObject *capsule) {
  return guarded([&] {
    const auto &report = contentsOf<bench::Report>(capsule);
    return own(Py_BuildValue("Oi", makeString(toJson(report)).get(), report.countFailures()));
  });
}

} // namespace kiln::python
