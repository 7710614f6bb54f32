// What the functions of kiln.h share.
#pragma once

#include "runtime/base/device.h"
#include "runtime/base/error.h"
#include "runtime/c/kiln.h"

namespace kiln::c {

/// Keeps the text for `kiln_error`.
void setError(const char *text) noexcept;

/// The body of a function that C calls. No exception gets out.
template <class Body>
int guarded(Body body) noexcept {
  try {
    body();
    return 0;
  } catch (const std::bad_alloc &) {
    setError("out of host memory");
  } catch (const std::exception &error) {
    setError(error.what());
  }
  return 1;
}

template <class T>
T &required(T *pointer, const char *name) {
  if (!pointer)
    fail("'{}' is null", name);
  return *pointer;
}

inline kiln_device *handleOf(PtxDevice &device) { return reinterpret_cast<kiln_device *>(&device); }

inline PtxDevice &deviceOf(kiln_device *handle) {
  return required(reinterpret_cast<PtxDevice *>(handle), "device");
}

} // namespace kiln::c
