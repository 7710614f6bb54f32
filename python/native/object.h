// Python's C API made safe for C++: owned references, the GIL, and errors in both directions.
#pragma once

#include <Python.h>

#include <memory>
#include <string_view>

namespace kiln::python {

struct DropReference {
  void operator()(PyObject *object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, DropReference>;

/// Unwinds as far as `guarded`, with Python's exception still pending.
struct Interrupted {};

/// Throws Python's pending exception as an `Error`. One that is no `Exception`, such as
/// `KeyboardInterrupt`, becomes `Interrupted`.
[[noreturn]] void throwPending();

/// Takes the new reference that an API call returned, or throws the call's exception.
inline Object own(PyObject *object) {
  if (!object)
    throwPending();
  return Object(object);
}

inline Object share(PyObject *object) { return Object(Py_NewRef(object)); }

/// The UTF-8 of a `str`, valid for as long as the object.
std::string_view textOf(PyObject *string);
Object makeString(std::string_view text);

/// Makes the class `kiln.Error`.
PyObject *makeErrorClass();

/// Within a `catch`, turns what was caught into Python's pending exception.
void raiseCaught();

/// The body of a function that Python calls. No C++ exception gets out.
template <class Body>
PyObject *guarded(Body body) {
  try {
    return body().release();
  } catch (...) {
    raiseCaught();
    return nullptr;
  }
}

/// A capsule that owns a C++ value.
template <class T>
Object makeCapsule(std::unique_ptr<T> value) {
  return own(PyCapsule_New(value.release(), nullptr, [](PyObject *capsule) {
    delete static_cast<T *>(PyCapsule_GetPointer(capsule, nullptr));
  }));
}

template <class T>
T &contentsOf(PyObject *capsule) {
  void *contents = PyCapsule_GetPointer(capsule, nullptr);
  if (!contents)
    throwPending();
  return *static_cast<T *>(contents);
}

/// Lets other Python threads run for as long as it lives.
class WithoutGil {
public:
  WithoutGil() : state(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil &) = delete;
  ~WithoutGil() { PyEval_RestoreThread(state); }

private:
  PyThreadState *state;
};

/// Takes the GIL back, inside a `WithoutGil`.
class WithGil {
public:
  WithGil() : state(PyGILState_Ensure()) {}
  WithGil(const WithGil &) = delete;
  ~WithGil() { PyGILState_Release(state); }

private:
  PyGILState_STATE state;
};

} // namespace kiln::python
