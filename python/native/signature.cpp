#include "python/native/signature.h"

#include "python/native/kernel.h"
#include "runtime/base/derivation.h"
#include "runtime/base/error.h"
#include "runtime/call/binder.h"

namespace kiln::python {
namespace {

void append(const Object &list, const Object &item) {
  if (PyList_Append(list.get(), item.get()) != 0)
    throwPending();
}

/// As kiln/_shapes.py knows it.
const char *nameOf(Opcode op) {
  using enum Opcode;
  constexpr std::pair<Opcode, const char *> names[] = {{Add, "add"},
                                                       {Sub, "sub"},
                                                       {Mul, "mul"},
                                                       {Mod, "mod"},
                                                       {FloorDiv, "floordiv"},
                                                       {CeilDiv, "cdiv"},
                                                       {Min, "min"},
                                                       {Max, "max"},
                                                       {NextPow2, "next_pow2"},
                                                       {And, "and_"},
                                                       {Or, "or_"},
                                                       {Xor, "xor"},
                                                       {Shl, "lshift"},
                                                       {Shr, "rshift"},
                                                       {Pow, "pow"},
                                                       {Eq, "eq"},
                                                       {Ne, "ne"},
                                                       {Lt, "lt"},
                                                       {Le, "le"},
                                                       {Gt, "gt"},
                                                       {Ge, "ge"},
                                                       {Neg, "neg"},
                                                       {Abs, "abs"},
                                                       {Select, "select"}};
  const auto *found = std::ranges::find(names, op, &std::pair<Opcode, const char *>::first);
  if (found == std::end(names))
    throw std::logic_error("an extent is always integer arithmetic");
  return found->second;
}

Object objectOf(const SizeExpr &expression) {
  if (const auto *number = std::get_if<int64_t>(&expression.head))
    return own(PyLong_FromLongLong(*number));
  if (const auto *name = std::get_if<std::string>(&expression.head))
    return makeString(*name);
  Object list = own(Py_BuildValue("[s]", nameOf(std::get<Opcode>(expression.head))));
  for (const SizeExpr &operand : expression.operands)
    append(list, objectOf(operand));
  return list;
}

Object objectOf(const Parameter &parameter) {
  constexpr std::array kinds = {"In", "Out", "InOut", "scalar", "const", "dtype"};
  const auto *named = std::get_if<std::string>(&parameter.element);
  const Object element = makeString(named ? *named : nameOf(std::get<DType>(parameter.element)));
  const auto &value = parameter.defaultValue;
  const bool isType = value && std::holds_alternative<DType>(*value);
  return own(Py_BuildValue("ssOOOi", parameter.name.c_str(),
                           isType ? "dtype" : kinds.at(static_cast<size_t>(parameter.kind)),
                           element.get(), parameter.optional ? Py_True : Py_False,
                           (value ? python::objectOf(*value) : share(Py_None)).get(),
                           hasLeadingAxes(parameter) ? int(parameter.shape.size()) - 1 : -1));
}

} // namespace

Object objectOf(const Literal &literal) {
  if (const auto *flag = std::get_if<bool>(&literal))
    return own(PyBool_FromLong(*flag));
  if (const auto *integer = std::get_if<int64_t>(&literal))
    return own(PyLong_FromLongLong(*integer));
  if (const auto *real = std::get_if<double>(&literal))
    return own(PyFloat_FromDouble(*real));
  const auto *type = std::get_if<DType>(&literal);
  return makeString(type ? nameOf(*type) : std::get<std::string>(literal));
}

PyObject *parametersOf(PyObject *, PyObject *kernel) {
  return guarded([&] {
    const Signature &signature = signatureOf(kernel);
    Object list = own(PyList_New(0));
    for (const Parameter &parameter : signature.parameters)
      append(list, objectOf(parameter));
    for (const std::string &size : signature.sizes)
      append(list,
             own(Py_BuildValue("sssOOi", size.c_str(), "size", "i64", Py_False, Py_None, -1)));
    return list;
  });
}

PyObject *shapesOf(PyObject *, PyObject *arguments) {
  return guarded([&] {
    PyObject *kernel = nullptr, *names = nullptr, *wanted = nullptr;
    if (!PyArg_ParseTuple(arguments, "OO!O!", &kernel, &PyList_Type, &names, &PyList_Type, &wanted))
      throwPending();
    const Signature &signature = signatureOf(kernel);
    std::set<std::string> given;
    for (Py_ssize_t i = 0; i < PyList_Size(names); ++i)
      given.emplace(textOf(PyList_GetItem(names, i)));

    const Derivation derivation(signature, given);
    Object shapes = own(PyList_New(0));
    for (Py_ssize_t i = 0; i < PyList_Size(wanted); ++i) {
      const Parameter &parameter =
          signature.parameters.at(positionOf(signature, textOf(PyList_GetItem(wanted, i))).value());
      const Object shape = own(PyList_New(0));
      for (const SizeExpr &extent : parameter.shape) {
        const auto expanded = derivation.expand(extent);
        if (!expanded)
          fail("{}: nothing determines the shape of '{}'; give its sizes by keyword",
               signature.name, parameter.name);
        append(shape, objectOf(*expanded));
      }
      append(shapes, shape);
    }
    return shapes;
  });
}

} // namespace kiln::python
