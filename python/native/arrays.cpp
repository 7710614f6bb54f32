#include "python/native/arrays.h"

#include "runtime/base/error.h"

#include <map>

namespace kiln::python {
namespace {

constexpr DLDataType dlpackType(DType type) {
  DLDataTypeCode code = type == DType::Bool   ? kDLBool
                        : type == DType::BF16 ? kDLBfloat
                        : type == DType::E4M3 ? kDLFloat8_e4m3fn
                        : type == DType::E5M2 ? kDLFloat8_e5m2
                        : type == DType::E8M0 ? kDLFloat8_e8m0fnu
                        : isFloat(type)       ? kDLFloat
                        : isSigned(type)      ? kDLInt
                                              : kDLUInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * bytesOf(type)), 1};
}

DType typeOf(DLDataType given) {
  for (size_t i = 0; i < dtypeNames.size(); ++i) {
    DLDataType known = dlpackType(static_cast<DType>(i));
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1)
      return static_cast<DType>(i);
  }
  fail("Kiln has no element type for it (DLPack type code {}, {} bits)", given.code, given.bits);
}

Place placeOf(DLDevice device) {
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged)
    return device.device_id;
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost)
    return onHost;
  fail("it is neither on the CPU nor on a CUDA device");
}

DLDevice dlpackDevice(Place place) {
  return place == onHost ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, place};
}

Array viewOf(const DLTensor &given) {
  size_t rank = given.ndim;
  if (rank > maxRank)
    fail("it has {} axes, and the most is {}", rank, maxRank);
  Array array;
  array.place = placeOf(given.device);
  Tensor &tensor = array.tensor;
  tensor.data = static_cast<std::byte *>(given.data) + given.byte_offset;
  tensor.type = typeOf(given.dtype);
  tensor.shape = std::span<const int64_t>(given.shape, rank);
  // Before version 1.2, DLPack let a row-major tensor leave its strides out.
  tensor.strides = given.strides ? Dims(std::span<const int64_t>(given.strides, rank))
                                 : Tensor::rowMajor(nullptr, tensor.type, tensor.shape).strides;
  if (!given.data && tensor.elements() != 0)
    fail("it has no memory");
  return array;
}

Array viewOfCapsule(Object capsule) {
  Array array;
  if (PyCapsule_IsValid(capsule.get(), "dltensor_versioned")) {
    auto *managed = static_cast<DLManagedTensorVersioned *>(
        PyCapsule_GetPointer(capsule.get(), "dltensor_versioned"));
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      fail("it uses version {} of DLPack, and Kiln version 1", managed->version.major);
    array = viewOf(managed->dl_tensor);
    array.readOnly = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    array.isCopy = managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED;
  } else if (void *legacy = PyCapsule_GetPointer(capsule.get(), "dltensor")) {
    array = viewOf(static_cast<DLManagedTensor *>(legacy)->dl_tensor);
  } else {
    throwPending();
  }
  array.capsule = std::move(capsule);
  return array;
}

Object tupleOf(const Dims &shape) {
  Object extents = own(PyTuple_New(shape.size()));
  for (size_t axis = 0; axis < shape.size(); ++axis)
    PyTuple_SetItem(extents.get(), axis, PyLong_FromLongLong(shape[axis]));
  return extents;
}

/// What PyTorch allocates through DLPack it takes for
/// foreign memory, which it cannot resize, keep for another stream, or pass between the CUDA graphs
/// of torch.compile.
Object allocateTorchTensor(PyObject *model, DType type, const Dims &shape) {
  static PyObject *name = PyUnicode_InternFromString("new_empty");
  const Object make = own(PyObject_GetAttr(model, name));
  static std::array<PyObject *, dtypeNames.size()> keywordsByType{};
  PyObject *&keywords = keywordsByType[static_cast<size_t>(type)];
  if (!keywords)
    keywords = callHelper("torch_keywords", "(O)", makeString(nameOf(type)).get()).release();
  return own(PyObject_Call(make.get(), own(PyTuple_Pack(1, tupleOf(shape).get())).get(), keywords));
}

} // namespace

std::string describePlace(Place place) {
  return place == onHost ? "cpu" : fmt::format("cuda:{}", place);
}

const Exchange *exchangeOf(PyObject *object) {
  static std::map<PyObject *, Exchange> known;
  auto *type = reinterpret_cast<PyObject *>(Py_TYPE(object));
  if (const auto found = known.find(type); found != known.end())
    return &found->second;

  Object capsule(PyObject_GetAttrString(type, "__dlpack_c_exchange_api__"));
  auto *functions = static_cast<const DLPackExchangeAPI *>(
      capsule ? PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api") : nullptr);
  PyErr_Clear();
  const bool isTorch = isTorchTensor(object);
  if (!functions || functions->header.version.major != DLPACK_MAJOR_VERSION ||
      !functions->dltensor_from_py_object_no_sync) {
    if (isTorch)
      fail("Kiln needs PyTorch 2.11 or later, with version 1 of DLPack's exchange functions");
    return nullptr;
  }
  const bool isPlain = isTorch && callHelper("makes_plain_tensors", "(O)", type).get() == Py_True;
  // The reference keeps another type from taking this one's address.
  return &known.emplace(Py_NewRef(type), Exchange{*functions, isTorch, isPlain}).first->second;
}

Array importExchanged(PyObject *object, const Exchange &exchange) {
  DLTensor given;
  if (exchange.functions.dltensor_from_py_object_no_sync(object, &given) != 0)
    throwPending();
  Array array = viewOf(given);
  if (exchange.isTorch)
    array.torch.emplace(object).vet(array.tensor);
  return array;
}

Array importExported(PyObject *object, Stream stream) {
  return viewOfCapsule(callHelper("export", "(ON)", object, PyLong_FromVoidPtr(stream)));
}

Habits habitsOf(PyObject *object) {
  const Object pair = callHelper("habits", "(O)", object);
  PyObject *stream = PyTuple_GetItem(pair.get(), 0);
  return {stream == Py_None ? std::nullopt : std::optional(PyLong_AsVoidPtr(stream)),
          PyTuple_GetItem(pair.get(), 1) == Py_True};
}

Stream currentStream(const Exchange &exchange, Place place) {
  Stream stream = nullptr;
  if (place != onHost && exchange.functions.current_work_stream(kDLCUDA, place, &stream) != 0)
    throwPending();
  return stream;
}

Object allocateLike(PyObject *model, Place place, DType type, const Dims &shape) {
  const Exchange *exchange = exchangeOf(model);
  if (!exchange)
    return callHelper("empty_like", "(OOO)", model, makeString(nameOf(type)).get(),
                      tupleOf(shape).get());
  // This way is quicker than `new_empty`, but logs a stack trace if memory runs out. A kernel that
  // writes a larger tensor outlasts its launch anyway.
  constexpr size_t largestQuick = 32 << 20;
  if (exchange->isPlainTorch && bytesOf(type, shape) <= largestQuick)
    if (Object tensor = emptyTorchTensor(place, type, shape))
      return tensor;
  if (exchange->isTorch)
    return allocateTorchTensor(model, type, shape);

  DLTensor prototype{.device = dlpackDevice(place),
                     .ndim = static_cast<int32_t>(shape.size()),
                     .dtype = dlpackType(type),
                     .shape = const_cast<int64_t *>(shape.data())};
  auto setError = [](void *, const char *, const char *message) {
    PyErr_SetString(PyExc_MemoryError, message);
  };
  DLManagedTensorVersioned *managed = nullptr;
  void *object = nullptr;
  if (exchange->functions.managed_tensor_allocator(&prototype, &managed, nullptr, setError) != 0 ||
      exchange->functions.managed_tensor_to_py_object_no_sync(managed, &object) != 0)
    throwPending();
  return Object(static_cast<PyObject *>(object));
}

} // namespace kiln::python
