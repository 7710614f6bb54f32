// From Python's arguments to `Module::call`, and from the `Out` tensors back. A call on PyTorch
// tensors with its outputs supplied allocates nothing and runs no Python code.
#include "python/native/kernel.h"

#include "driver/library/ahead.h"
#include "driver/library/tuner.h"
#include "python/native/arrays.h"
#include "python/native/signature.h"
#include "python/native/watches.h"
#include "runtime/base/error.h"

namespace kiln::python {
namespace {

using driver::DeviceKind;

struct Kernel {
  /// Keeps `module` alive.
  driver::Library library;
  Module &module;
  Placement placement;
  /// The device of the last call, since opening one takes a lock.
  std::pair<Place, Device *> recent{};

  Device &deviceFor(Place place) {
    if (recent.second && recent.first == place)
      return *recent.second;
    DeviceKind kind =
        placement.device.value_or(place == onHost ? DeviceKind::Sim : DeviceKind::Gpu);
    if ((kind == DeviceKind::Gpu) == (place == onHost))
      fail(
          "{}: the tensors are on {}, but the kernel was loaded for a device that needs {} tensors",
          module.signature().name, describePlace(place), place == onHost ? "CUDA" : "CPU");
    recent = {place, &driver::openDevice(kind, std::max(place, 0), placement.target)};
    return *recent.second;
  }
};

Argument integerOf(PyObject *value) {
  int overflow = 0;
  int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow == 0)
    return number;
  uint64_t large = PyLong_AsUnsignedLongLong(value);
  if (!PyErr_Occurred())
    return large;
  PyErr_Clear();
  fail("it does not fit in 64 bits");
}

/// The argument for `None`, a `bool`, an `int`, a `float` or a `str`.
std::optional<Argument> builtinOf(PyObject *value) {
  if (value == Py_None)
    return Argument();
  if (PyBool_Check(value))
    return value == Py_True;
  if (PyLong_Check(value))
    return integerOf(value);
  if (PyUnicode_Check(value))
    return textOf(value);
  if (PyFloat_CheckExact(value))
    return PyFloat_AsDouble(value);
  return std::nullopt;
}

/// One call of a kernel.
class Invocation {
public:
  Invocation(Kernel &kernel, PyObject *positional, PyObject *keywords)
      : kernel(kernel), signature(kernel.module.signature()),
        values(signature.parameters.size() + signature.sizes.size(), Py_None),
        arguments(values.size()) {
    const auto count = static_cast<size_t>(PyTuple_Size(positional));
    if (count > signature.parameters.size())
      fail("{} takes {} arguments, but got {}", signature.name, signature.parameters.size(), count);
    for (size_t i = 0; i < count; ++i)
      values[i] = PyTuple_GetItem(positional, i);
    PyObject *name = nullptr, *value = nullptr;
    for (Py_ssize_t next = 0; keywords && PyDict_Next(keywords, &next, &name, &value);)
      placeKeyword(textOf(name), value, count);
  }

  std::vector<driver::Trial> tune() {
    Device &device = prepare();
    WithoutGil released;
    return driver::tune(library(), signature.name, arguments, device,
                        place == onHost ? std::nullopt : std::optional(place));
  }

  Object run() {
    Device &device = prepare();
    if (TorchTensor::isTracing())
      fail("{}: PyTorch is tracing, and would not see this call", signature.name);
    // Before the call, since one that fails may already have written.
    for (const TorchTensor &tensor : written)
      tensor.noteWrite();
    {
      WithoutGil released;
      Module &module = hasScalarInMemory ? library().kernel(signature.name) : kernel.module;
      module.call(arguments, device, stream,
                  [this](size_t position, DType type, const Dims &shape) {
                    WithGil held;
                    return about(position, [&] { return allocate(position, type, shape); });
                  });
      if (sharesNoStream && !device.isCapturing(stream))
        device.waitFor(stream);
    }
    return outputs();
  }

private:
  driver::Library library() const { return kernel.library.taking(signature.name, arguments); }

  Device &prepare() {
    convertArguments();
    if (!model)
      chooseModel();
    return kernel.deviceFor(place);
  }

  void placeKeyword(std::string_view name, PyObject *value, size_t positionalCount) {
    std::optional<size_t> position = positionOf(signature, name);
    if (!position)
      fail("{} has no parameter or size named '{}'", signature.name, name);
    if (*position < positionalCount)
      fail("{} got two values for '{}'", signature.name, name);
    values[*position] = value;
  }

  /// Runs `step`, and names the argument in any error.
  template <class Step>
  std::invoke_result_t<Step> about(size_t position, Step step) {
    try {
      return step();
    } catch (const Error &error) {
      fail("{}: argument '{}': {}", signature.name, nameAt(signature, position), error.what());
    }
  }

  /// Arrays that need `__dlpack__` come last, since it must be told the stream of the others.
  void convertArguments() {
    InlineVector<size_t, maxArguments> slow;
    for (size_t position = 0; position < values.size(); ++position)
      if (values[position] != Py_None && !about(position, [&] { return convertFast(position); }))
        slow.push_back(position);
    for (size_t position : slow)
      about(position, [&] { convertSlow(position); });
  }

  bool convertFast(size_t position) {
    PyObject *value = values[position];
    if (std::optional<Argument> builtin = builtinOf(value)) {
      arguments[position] = *builtin;
      if (PyUnicode_Check(value) && isKind(position, Parameter::Kind::Type))
        if (std::optional<DType> type = parseDType(textOf(value)))
          arguments[position] = *type;
      return true;
    }
    const Exchange *exchange = exchangeOf(value);
    if (!exchange)
      return false;
    arguments[position] = accept(position, importExchanged(value, *exchange));
    if (model == value)
      stream = currentStream(*exchange, place);
    return true;
  }

  void convertSlow(size_t position) {
    PyObject *value = values[position];
    if (PyObject_HasAttrString(value, "__dlpack__")) {
      const Habits habits = habitsOf(value);
      if (!model)
        stream = habits.stream.value_or(nullptr);
      sharesNoStream |= habits.stream != stream;
      Array array = importExported(value, stream);
      array.readOnly |= habits.immutable;
      arguments[position] = accept(position, std::move(array));
      return;
    }
    // A number from another library, or an element type, which comes back as its name.
    Object plain = callHelper("simplify", "(O)", value);
    arguments[position] =
        PyUnicode_Check(plain.get()) ? *parseDType(textOf(plain.get())) : *builtinOf(plain.get());
  }

  Tensor accept(size_t position, Array array) {
    if (!model) {
      model = values[position];
      place = array.place;
    }
    if (array.place != place)
      fail("it is on {}, but other tensors are on {}", describePlace(array.place),
           describePlace(place));
    if (isKind(position, Parameter::Kind::Out) || isKind(position, Parameter::Kind::InOut)) {
      if (array.readOnly || array.isCopy)
        fail("the kernel writes it, but it is read-only");
      if (array.torch)
        written.push_back(*array.torch);
    }
    hasScalarInMemory |= isKind(position, Parameter::Kind::Scalar);
    if (array.capsule)
      owned.push_back(std::move(array.capsule));
    return array.tensor;
  }

  /// A call with no tensor in it gets PyTorch tensors, on the default device if none was chosen.
  void chooseModel() {
    const std::optional<DeviceKind> chosen = kernel.placement.device;
    const bool onGpu = (chosen ? *chosen : driver::defaultDeviceKind()) == DeviceKind::Gpu;
    model = owned.emplace_back(callHelper("default_model", "(i)", int{onGpu})).get();
    place = import(model).place;
    if (const Exchange *exchange = exchangeOf(model))
      stream = currentStream(*exchange, place);
  }

  Array import(PyObject *array) const {
    const Exchange *exchange = exchangeOf(array);
    return exchange ? importExchanged(array, *exchange) : importExported(array, stream);
  }

  Tensor allocate(size_t position, DType type, const Dims &shape) {
    values[position] = owned.emplace_back(allocateLike(model, place, type, shape)).get();
    Array array = import(values[position]);
    // JAX makes 32-bit arrays in place of 64-bit ones, unless it is told otherwise.
    if (array.tensor.type != type || array.tensor.shape != shape)
      fail("asked for {}, its library made {}", describe(type, shape), describe(array.tensor));
    // Nobody has seen it yet.
    array.readOnly = false;
    return accept(position, std::move(array));
  }

  bool isKind(size_t position, Parameter::Kind kind) const {
    return position < signature.parameters.size() && signature.parameters[position].kind == kind;
  }

  Object outputs() const {
    InlineVector<PyObject *, maxArguments> found;
    for (size_t position = 0; position < values.size(); ++position)
      if (isKind(position, Parameter::Kind::Out))
        found.push_back(values[position] == Py_False ? Py_None : values[position]);
    if (found.size() <= 1)
      return share(found.empty() ? Py_None : found[0]);
    Object tuple = own(PyTuple_New(found.size()));
    for (size_t i = 0; i < found.size(); ++i)
      PyTuple_SetItem(tuple.get(), i, Py_NewRef(found[i]));
    return tuple;
  }

  Kernel &kernel;
  const Signature &signature;
  /// By position, and borrowed from the caller or from `owned`.
  InlineVector<PyObject *, maxArguments> values;
  InlineVector<Argument, maxArguments> arguments;
  std::vector<Object> owned;
  InlineVector<TorchTensor, maxArguments> written;
  /// The array that gives its kind to allocated outputs, and its place and stream to the call.
  PyObject *model = nullptr;
  Place place = onHost;
  Stream stream = nullptr;
  /// Some array's library works in another stream, where it could read or free the array too soon.
  bool sharesNoStream = false;
  bool hasScalarInMemory = false;
};

/// The `Kernel` that a `kiln.Kernel` now stands for, which lives as long as this does.
class Current {
public:
  explicit Current(PyObject *self) {
    static PyObject *name = PyUnicode_InternFromString("_loaded");
    loaded = own(PyObject_GetAttr(self, name));
    if (loaded.get() == Py_None || !areUnchanged(PyTuple_GetItem(loaded.get(), 1)))
      loaded = own(PyObject_CallMethod(self, "_load", nullptr));
  }
  Object handle() const { return share(PyTuple_GetItem(loaded.get(), 0)); }
  Kernel &operator*() const { return contentsOf<Kernel>(PyTuple_GetItem(loaded.get(), 0)); }

private:
  /// A handle, and the watches on what it was made from.
  Object loaded;
};

PyObject *callKernel(PyObject *self, PyObject *positional, PyObject *keywords) {
  PyObject *result =
      guarded([&] { return Invocation(*Current(self), positional, keywords).run(); });
  if (result || !PyErr_ExceptionMatches(PyExc_Exception) || !TorchTensor::isTracing())
    return result;
  PyErr_Clear();
  const Object trace(PyObject_GetAttrString(self, "_trace"));
  return trace ? PyObject_Call(trace.get(), positional, keywords) : nullptr;
}

Object objectOf(const driver::Trial &trial) {
  const Object constants = own(PyDict_New());
  for (const auto &[name, value] : trial.constants)
    if (PyDict_SetItemString(constants.get(), name.c_str(), python::objectOf(value).get()) != 0)
      throwPending();
  return own(Py_BuildValue("OdO", constants.get(), trial.seconds, makeString(trial.failure).get()));
}

} // namespace

const Signature &signatureOf(PyObject *handle) {
  return contentsOf<Kernel>(handle).module.signature();
}

PyObject *handleOf(PyObject *, PyObject *kernel) {
  return guarded([&] { return Current(kernel).handle(); });
}

PyObject *tuneKernel(PyObject *, PyObject *given) {
  return guarded([&] {
    PyObject *handle = nullptr, *positional = nullptr, *keywords = nullptr;
    if (!PyArg_ParseTuple(given, "OO!O!", &handle, &PyTuple_Type, &positional, &PyDict_Type,
                          &keywords))
      throwPending();
    Invocation invocation(contentsOf<Kernel>(handle), positional, keywords);
    Object trials = own(PyList_New(0));
    for (const driver::Trial &trial : invocation.tune())
      if (PyList_Append(trials.get(), objectOf(trial).get()) != 0)
        throwPending();
    return trials;
  });
}

PyObject *prepareKernel(PyObject *, PyObject *given) {
  return guarded([&] {
    PyObject *handle = nullptr, *values = nullptr, *name = nullptr, *value = nullptr;
    int ordinal = 0;
    if (!PyArg_ParseTuple(given, "OiO!", &handle, &ordinal, &PyDict_Type, &values))
      throwPending();
    Signature signature = signatureOf(handle);
    std::vector<Argument> arguments(signature.parameters.size() + signature.sizes.size());
    std::vector<driver::Range> ranges;
    for (Py_ssize_t next = 0; PyDict_Next(values, &next, &name, &value);) {
      const std::optional<size_t> position = positionOf(signature, textOf(name));
      Parameter *parameter = position && *position < signature.parameters.size()
                                 ? &signature.parameters[*position]
                                 : nullptr;
      if (!position ||
          (parameter && parameter->isTensor() && !(parameter->optional && PyBool_Check(value))))
        fail("{}: '{}' is no size, scalar or constant, nor an optional tensor set to True or False",
             signature.name, textOf(name));
      if (parameter && parameter->isTensor()) {
        parameter->optional = value != Py_True;
      } else if (PyTuple_Check(value)) {
        driver::Range &range = ranges.emplace_back(*position);
        if (!PyArg_ParseTuple(value, "lll", &range.first, &range.last, &range.step))
          throwPending();
      } else {
        arguments[*position] = builtinOf(value).value_or(Argument());
        if (const auto type = PyUnicode_Check(value) ? parseDType(textOf(value)) : std::nullopt)
          arguments[*position] = *type;
      }
    }
    Kernel &kernel = contentsOf<Kernel>(handle);
    const bool onGpu = (kernel.placement.device ? *kernel.placement.device
                                                : driver::defaultDeviceKind()) == DeviceKind::Gpu;
    Device &device = kernel.deviceFor(onGpu ? ordinal : onHost);
    const size_t count = [&] {
      WithoutGil released;
      return driver::prepare(kernel.library, signature, arguments, ranges, device);
    }();
    return own(PyLong_FromSize_t(count));
  });
}

Object makeHandle(const driver::Library &library, const std::string &name, Placement placement) {
  return makeCapsule(std::make_unique<Kernel>(library, library.kernel(name), placement));
}

PyObject *makeLauncherClass() {
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(callKernel)}, {}};
  static PyType_Spec spec = {"kiln._native.Launcher", sizeof(PyObject), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  return PyType_FromSpec(&spec);
}

} // namespace kiln::python
