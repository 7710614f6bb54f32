#include "python/native/bench.h"

#include "driver/bench/card.h"
#include "driver/bench/report.h"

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
    bench::Method &method = report->method;
    const char *family = nullptr, *constants = nullptr;
    int onGpu = 0, cold = 0;
    unpack(arguments, "ssipddip", &family, &constants, &report->seed, &onGpu, &method.warmUpMs,
           &method.measureMs, &method.callsPerGraph, &cold);
    report->family = family;
    report->constants = constants;
    method.cold = cold;
    if (onGpu)
      report->card = bench::describeCard(0);
    Object heading = makeString(bench::formatHeading(*report));
    return own(Py_BuildValue("OO", makeCapsule(std::move(report)).get(), heading.get()));
  });
}

PyObject *setsFor(PyObject *, PyObject *arguments) {
  return guarded([&] {
    PyObject *capsule = nullptr;
    double bytes = 0;
    unpack(arguments, "Od", &capsule, &bytes);
    const auto &report = contentsOf<bench::Report>(capsule);
    return own(PyLong_FromLong(bench::setsFor(report.method, bytes, report.card.value().l2Bytes)));
  });
}

PyObject *addCase(PyObject *, PyObject *arguments) {
  return guarded([&] {
    PyObject *capsule = nullptr, *candidates = nullptr;
    const char *name = nullptr;
    uintptr_t stream = 0;
    bench::Case added;
    unpack(arguments, "OsddikO", &capsule, &name, &added.flops, &added.bytes, &added.sets, &stream,
           &candidates);
    auto &report = contentsOf<bench::Report>(capsule);
    added.name = name;
    for (Py_ssize_t i = 0; i < PyList_Size(candidates); ++i)
      added.candidates.push_back(candidateOf(PyList_GetItem(candidates, i)));
    bench::timeInTurn(added.candidates, added.sets, report.method,
                      *bench::makeEventClock(reinterpret_cast<Stream>(stream)));
    return makeString(bench::formatRows(report.cases.emplace_back(std::move(added))));
  });
}

PyObject *endReport(PyObject *, PyObject *capsule) {
  return guarded([&] {
    const auto &report = contentsOf<bench::Report>(capsule);
    return own(
        Py_BuildValue("Oi", makeString(bench::toJson(report)).get(), bench::countFailures(report)));
  });
}

} // namespace kiln::python
