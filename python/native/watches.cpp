#include "python/native/watches.h"

#include <bit>

namespace kiln::python {
namespace {

/// A property may make a new number each time that it is read.
bool isSame(PyObject *now, PyObject *before) {
  if (now == before || !now || Py_TYPE(now) != Py_TYPE(before))
    return now == before;
  if (PyFloat_CheckExact(now))
    return std::bit_cast<uint64_t>(PyFloat_AsDouble(now)) ==
           std::bit_cast<uint64_t>(PyFloat_AsDouble(before));
  return (PyLong_CheckExact(now) || PyUnicode_CheckExact(now)) &&
         PyObject_RichCompareBool(now, before, Py_EQ) == 1;
}

bool hasSameItems(PyObject *list, PyObject *before) {
  const Py_ssize_t count = PyTuple_Size(before);
  bool same = PyList_Size(list) == count;
  for (Py_ssize_t i = 0; same && i < count; ++i)
    same = isSame(PyList_GetItem(list, i), PyTuple_GetItem(before, i));
  return same;
}

bool isUnchanged(PyObject *watch) {
  PyObject *owner = PyTuple_GetItem(watch, 0), *key = PyTuple_GetItem(watch, 1),
           *before = PyTuple_GetItem(watch, 2);
  if (key == Py_None)
    return hasSameItems(owner, before);
  // A name that is not defined is watched with its owner as its value.
  if (PyDict_CheckExact(owner)) {
    PyObject *now = PyDict_GetItem(owner, key);
    return isSame(now ? now : owner, before);
  }
  const Object now(PyObject_GetAttr(owner, key));
  if (!now)
    PyErr_Clear();
  return isSame(now ? now.get() : owner, before);
}

} // namespace

bool areUnchanged(PyObject *watches) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(watches); i < count; ++i)
    if (!isUnchanged(PyTuple_GetItem(watches, i)))
      return false;
  return true;
}

} // namespace kiln::python
