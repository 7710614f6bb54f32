#include "python/native/object.h"

#include "runtime/base/error.h"

namespace kiln::python {
namespace {

PyObject *errorClass = nullptr;

} // namespace

void throwPending() {
  if (!PyErr_ExceptionMatches(PyExc_Exception))
    throw Interrupted();
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Py_DECREF(type);
  Py_XDECREF(traceback);
  Object message = own(PyObject_Str(Object(value).get()));
  // PyTorch appends its C++ stack to some messages.
  std::string_view text = textOf(message.get());
  fail("{}", text.substr(0, text.find("\nException raised from")));
}

std::string_view textOf(PyObject *string) {
  Py_ssize_t size = 0;
  const char *text = PyUnicode_AsUTF8AndSize(string, &size);
  if (!text)
    throwPending();
  return {text, static_cast<size_t>(size)};
}

Object makeString(std::string_view text) {
  // A diagnostic may quote a source line that is not UTF-8.
  return own(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

PyObject *makeErrorClass() {
  errorClass = PyErr_NewExceptionWithDoc(
      "kiln.Error", "A mistake in a kernel or in a call of one, or a fault on a device.", nullptr,
      nullptr);
  return errorClass;
}

void raiseCaught() {
  try {
    throw;
  } catch (const Interrupted &) {
    return;
  } catch (const std::bad_alloc &) {
    PyErr_SetString(errorClass, "out of memory");
  } catch (const std::exception &error) {
    PyErr_SetObject(errorClass, makeString(error.what()).get());
  }
}

} // namespace kiln::python
