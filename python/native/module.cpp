// The module `kiln._native`. Its functions are declared in kiln/_native.pyi.
#include "python/native/bench.h"
#include "python/native/hooks.h"
#include "python/native/kernel.h"
#include "python/native/signature.h"
#include "runtime/cuda/api.h"

namespace kiln::python {
namespace {

Placement parsePlacement(const char *device, const char *target) {
  Placement placement;
  if (device)
    placement.device = driver::parseDeviceKind(device);
  if (target)
    placement.target = driver::parseTarget(target);
  // Says now, and not at the first call, that there is no driver.
  if (placement.device == driver::DeviceKind::Gpu)
    cuda::api();
  return placement;
}

driver::Library openLibrary(const char *path, PyObject *source, bool isGathered) {
  std::optional<std::string> text;
  if (source != Py_None)
    text = textOf(source);
  WithoutGil released;
  if (isGathered)
    return driver::Library::gathered(std::move(text.value()), path);
  return text ? driver::Library::compile(std::move(*text), path) : driver::Library::load(path);
}

PyObject *kernels(PyObject *, PyObject *arguments) {
  return guarded([&] {
    const char *path = nullptr, *device = nullptr, *target = nullptr;
    PyObject *source = nullptr;
    int isGathered = 0;
    if (!PyArg_ParseTuple(arguments, "yOpzz", &path, &source, &isGathered, &device, &target))
      throwPending();
    Placement placement = parsePlacement(device, target);
    driver::Library library = openLibrary(path, source, isGathered != 0);
    Object result = own(PyDict_New());
    for (const std::string &name : library.kernelNames())
      if (PyDict_SetItemString(result.get(), name.c_str(),
                               makeHandle(library, name, placement).get()) != 0)
        throwPending();
    return result;
  });
}

PyObject *standardLibrary(PyObject *, PyObject *) {
  return guarded([] {
    Object modules = own(PyDict_New());
    for (const auto [name, text] : driver::standardLibrary())
      if (PyDict_SetItem(modules.get(), makeString(name).get(), makeString(text).get()) != 0)
        throwPending();
    return modules;
  });
}

PyObject *synchronize(PyObject *, PyObject *) {
  return guarded([] {
    {
      WithoutGil released;
      driver::synchronize();
    }
    return share(Py_None);
  });
}

PyObject *defaultsToGpu(PyObject *, PyObject *) {
  return guarded(
      [] { return own(PyBool_FromLong(driver::defaultDeviceKind() == driver::DeviceKind::Gpu)); });
}

PyMethodDef functions[] = {
    {"kernels", kernels, METH_VARARGS},
    {"tune", tuneKernel, METH_VARARGS},
    {"handle_of", handleOf, METH_O},
    {"standard_library", standardLibrary, METH_NOARGS},
    {"prepare", prepareKernel, METH_VARARGS},
    {"parameters_of", parametersOf, METH_O},
    {"shapes_of", shapesOf, METH_VARARGS},
    {"synchronize", synchronize, METH_NOARGS,
     "Waits for every device, shows what kernels have printed, and raises a failed `assert`."},
    {"defaults_to_gpu", defaultsToGpu, METH_NOARGS},
    {"begin_report", beginReport, METH_VARARGS},
    {"separate_calls", separateCalls, METH_NOARGS},
    {"sets_for", setsFor, METH_VARARGS},
    {"add_case", addCase, METH_VARARGS},
    {"send_report", sendReport, METH_VARARGS},
    {"end_report", endReport, METH_O},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "kiln._native", nullptr, -1, functions};

} // namespace
} // namespace kiln::python

PyMODINIT_FUNC PyInit__native() {
  using namespace kiln::python;
  installHooks();
  Object module(PyModule_Create(&definition));
  if (!module || PyModule_AddObjectRef(module.get(), "Error", makeErrorClass()) != 0 ||
      PyModule_AddObjectRef(module.get(), "Launcher", makeLauncherClass()) != 0)
    return nullptr;
  return module.release();
}
