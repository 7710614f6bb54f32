#include "python/native/torch.h"

#include "python/native/arrays.h"
#include "runtime/base/error.h"

#include <dlfcn.h>
#include <utility>

namespace kiln::python {
namespace {

/// A `const at::Tensor &`, and the `AtenTensorHandle` of PyTorch's stable C interface.
using Handle = void *const *;
using DispatchKey = uint16_t;

/// A function of PyTorch. The name of a C++ function encodes its parameters, so one that has
/// changed is not found.
template <class Function>
Function *find(const char *name, const char *file = "libtorch_cpu.so") {
  void *library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  void *function = library ? dlsym(library, name) : nullptr;
  if (!function)
    fail("Kiln cannot use this version of PyTorch, which lacks {}", name);
  return reinterpret_cast<Function *>(function);
}

DispatchKey keyNamed(const char *name) {
  return PyLong_AsLong(callHelper("dispatch_key", "(s)", name).get());
}

/// What follows the header of a tensor's Python object.
std::span<void *const> wordsOf(PyObject *tensor) {
  return {reinterpret_cast<void *const *>(tensor + 1), 3};
}

/// Which word holds the `TensorImpl`. Asking for `_cdata` at each launch would take 60 ns a tensor.
size_t findImplWord(PyObject *tensor) {
  const void *impl = PyLong_AsVoidPtr(own(PyObject_GetAttrString(tensor, "_cdata")).get());
  const auto words = wordsOf(tensor);
  const auto found = std::ranges::find(words, impl);
  if (found == words.end())
    fail("Kiln cannot use this version of PyTorch, whose tensors have another layout");
  return found - words.begin();
}

struct Functions {
  size_t implWord;
  bool (*isNegated)(Handle) = find<bool(Handle)>("_ZN2at6native6is_negERKNS_6TensorE");
  bool (*isInference)(Handle) = find<bool(Handle)>("_ZN2at6native12is_inferenceERKNS_6TensorE");
  void (*bumpVersion)(Handle) =
      find<void(Handle)>("_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  bool (*requiresGrad)(void *) = find<bool(void *)>("_ZNK3c1010TensorImpl13requires_gradEv");
  Handle (*tangent)(void *, uint64_t level, Handle) =
      find<Handle(void *, uint64_t, Handle)>("_ZNK3c1010TensorImpl8_fw_gradEmRKN2at10TensorBaseE");
  bool (*isIncluded)(DispatchKey) =
      find<bool(DispatchKey)>("_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE");
  bool (*isExcluded)(DispatchKey) =
      find<bool(DispatchKey)>("_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE");
  bool (*isGradEnabled)() = find<bool()>("aoti_torch_grad_mode_is_enabled");
  int (*isDefined)(Handle, bool *) = find<int(Handle, bool *)>("aoti_torch_is_defined");
  int (*storageBytes)(Handle,
                      int64_t *) = find<int(Handle, int64_t *)>("aoti_torch_get_storage_size");
  int (*storageOffset)(Handle,
                       int64_t *) = find<int(Handle, int64_t *)>("aoti_torch_get_storage_offset");
  int (*typeOf)(Handle, int32_t *) = find<int(Handle, int32_t *)>("aoti_torch_get_dtype");
  using Empty = int(int64_t rank, const int64_t *shape, const int64_t *strides, int32_t type,
                    int32_t deviceType, int32_t ordinal, Handle *made);
  Empty *empty = find<Empty>("aoti_torch_empty_strided");
  int (*release)(Handle) = find<int(Handle)>("aoti_torch_delete_tensor_object");
  PyObject *(*wrap)(Handle) = find<PyObject *(Handle)>("_Z16THPVariable_WrapRKN2at10TensorBaseE",
                                                       "libtorch_python.so");

  /// These are on under a dispatch mode, such as that of `make_fx`, under `torch.export`, and under
  /// `torch.jit.trace`.
  std::array<DispatchKey, 3> tracingKeys = {keyNamed("Python"), keyNamed("PreDispatch"),
                                            keyNamed("Tracer")};
};

/// Set by the first `isTorchTensor` that holds. The GIL guards it.
std::optional<Functions> torch;

void requireStorage(Handle tensor, const Tensor &view) {
  int64_t bytes = 0, offset = 0;
  torch->storageBytes(tensor, &bytes);
  torch->storageOffset(tensor, &offset);
  const ByteRange range = view.range();
  if (range.size() == 0)
    return;
  const uintptr_t start = std::bit_cast<uintptr_t>(view.data) - offset * bytesOf(view.type);
  const auto needed = static_cast<int64_t>(std::bit_cast<uintptr_t>(range.end) - start);
  if (start == 0)
    fail("it has no memory");
  if (needed > bytes)
    fail("it reaches {} bytes into a storage that has only {}", needed, bytes);
}

} // namespace

bool isTorchTensor(PyObject *object) {
  if (callHelper("is_torch_tensor", "(O)", object).get() != Py_True)
    return false;
  if (!torch)
    torch = Functions{.implWord = findImplWord(object)};
  callHelper("require_plain_tensor", "(O)", object);
  return true;
}

TorchTensor::TorchTensor(PyObject *tensor) : impl(wordsOf(tensor)[torch->implWord]) {}

void TorchTensor::vet(const Tensor &view) const {
  requireStorage(&impl, view);
  if (torch->isNegated(&impl))
    fail("its memory holds its negative; use .resolve_neg()");
  if (torch->requiresGrad(impl) && torch->isGradEnabled())
    fail("it needs a gradient, which a kernel does not give; use .detach() or torch.no_grad(), or "
         "call from a custom op");
  bool isDual = false;
  torch->isDefined(torch->tangent(impl, 0, &impl), &isDual);
  if (isDual)
    fail("it carries a forward-mode gradient, which a kernel does not pass on; use .detach()");
}

void TorchTensor::noteWrite() const {
  // An inference tensor has no counter, and autograd never saves one.
  if (!torch->isInference(&impl))
    torch->bumpVersion(&impl);
}

bool TorchTensor::isTracing() {
  return torch && std::ranges::any_of(torch->tracingKeys, [](DispatchKey key) {
           return torch->isIncluded(key) && !torch->isExcluded(key);
         });
}

Object emptyTorchTensor(int ordinal, DType type, const Dims &shape) {
  static std::array<std::optional<int32_t>, dtypeNames.size()> codes;
  std::optional<int32_t> &code = codes[static_cast<size_t>(type)];
  if (!code) {
    const Object model = callHelper("torch_empty", "(O)", makeString(nameOf(type)).get());
    torch->typeOf(&wordsOf(model.get())[torch->implWord], &code.emplace());
  }
  Dims strides = shape;
  for (int64_t axis = std::ssize(shape) - 1, stride = 1; axis >= 0; --axis)
    strides[axis] = std::exchange(stride, stride * std::max<int64_t>(shape[axis], 1));
  Handle made = nullptr;
  // The device types are those of the CPU, which is 0, and of CUDA.
  if (torch->empty(std::ssize(shape), shape.data(), strides.data(), *code, ordinal < 0 ? 0 : 1,
                   ordinal, &made) != 0)
    return nullptr;
  const std::unique_ptr<void *const, int (*)(Handle)> owner(made, torch->release);
  return own(torch->wrap(made));
}

} // namespace kiln::python
