// One kernel calling another. The callee is inlined, after what the runtime does for any call:
// sizes are bound from shapes, defaults filled in, shapes checked, outputs allocated, and an input
// that is also an output copied.
#include "frontend/elaborate/conversions.h"
#include "frontend/elaborate/elaborator.h"
#include "frontend/elaborate/memory.h"

#include <llvm/ADT/DenseSet.h>

namespace kiln::frontend {

class Elaborator::KernelCall {
public:
  KernelCall(Elaborator &elaborator, const Closure &closure)
      : elaborator(elaborator), e(elaborator.e),
        signature(elaborator.files.signatures.at(closure.function)),
        callee(elaborator.variables.newFrame(closure.frame, closure.function)) {}

  Object run(const Arguments &arguments) {
    bindGiven(arguments);
    while (bindFromShapes() || bindDefault())
      e.spend(signature.parameters.size());
    std::vector<Object> outputs;
    for (const Parameter &parameter : signature.parameters) {
      complete(parameter);
      if (parameter.kind == Parameter::Kind::Out && tensorOf(parameter))
        outputs.emplace_back(*tensorOf(parameter));
    }
    for (const std::string &size : signature.sizes)
      callee[size].binding.problem = "is a size only of tensors that were not given";
    separateOverlaps();
    elaborator.inlineCall(callee);
    return outputs.size() > 1 ? e.tuple(outputs) : outputs.empty() ? Object() : outputs[0];
  }

private:
  std::optional<Object> &known(StringRef name) { return callee[name].binding.value; }

  void bind(StringRef name, const Object &value) {
    callee[name].binding = {.value = value, .assigned = callee.function->position, .onHost = true};
  }

  Object require(StringRef name) {
    if (!known(name))
      e.error("nothing in this call gives '{}' of '{}' a value; pass {}=...", name, signature.name,
              name);
    return *known(name);
  }

  const Tensor *tensorOf(const Parameter &parameter) {
    return parameter.isTensor() && known(parameter.name) ? known(parameter.name)->as<Tensor>()
                                                         : nullptr;
  }

  Value evaluate(const SizeExpr &size) {
    return elaborator.evaluate(size, [&](StringRef name) { return require(name); });
  }

  void bindGiven(const Arguments &arguments) {
    SmallVector<Slot> slots;
    for (const Parameter &parameter : signature.parameters) {
      const bool required =
          parameter.kind == Parameter::Kind::In || parameter.kind == Parameter::Kind::InOut;
      slots.push_back({parameter.name, !required || parameter.optional});
    }
    for (const std::string &size : signature.sizes)
      slots.push_back({.name = size, .optional = true, .keywordOnly = true});
    const std::vector<std::optional<Object>> values = match(e, signature.name, slots, arguments);

    for (auto [parameter, value] : llvm::zip(signature.parameters, values))
      if (value && !parameter.isTensor())
        bind(parameter.name, *value);
    for (auto [size, value] :
         llvm::zip(signature.sizes, ArrayRef(values).take_back(signature.sizes.size())))
      if (value)
        bindSize(size, toIndex(e, *value, "a size"));
    for (auto [parameter, value] : llvm::zip(signature.parameters, values)) {
      const bool omitted = !value || value->is<None>();
      if (parameter.optional && omitted)
        bind(parameter.name, None());
      else if (parameter.isTensor() && !(parameter.kind == Parameter::Kind::Out && omitted))
        bindTensor(parameter, *value);
    }
  }

  void bindTensor(const Parameter &parameter, const Object &argument) {
    const auto *tensor = argument.as<Tensor>();
    if (!tensor)
      e.error("'{}' of '{}' is a tensor, but got {}", parameter.name, signature.name, argument);
    if (const auto *name = std::get_if<std::string>(&parameter.element); name && !known(*name))
      bind(*name, tensor->dtype());
    if (tensor->dtype() != elementOf(parameter) ||
        tensor->extents().size() != parameter.shape.size())
      e.error("'{}' of '{}' is {} with {}, but got {} with {}", parameter.name, signature.name,
              nameOf(elementOf(parameter)), counted(parameter.shape.size(), "axis", "axes"),
              nameOf(tensor->dtype()), counted(tensor->extents().size(), "axis", "axes"));
    const bool writes = parameter.kind != Parameter::Kind::In;
    if (writes && !tensor->writable)
      e.error("'{}' writes its '{}', but '{}' is an input; declare it as Out or InOut",
              signature.name, parameter.name, tensor->name);
    bind(parameter.name, Tensor{tensor->memory, parameter.name, writes});
  }

  DType elementOf(const Parameter &parameter) {
    const auto *name = std::get_if<std::string>(&parameter.element);
    return name ? toType(e, require(*name), *name) : std::get<DType>(parameter.element);
  }

  void demand(Value condition, const std::string &complaint) {
    if (bitsOf(condition) == 0)
      e.error("{}", complaint);
    if (!bitsOf(condition))
      e.create<tile::CheckOp>(condition, complaint);
  }

  void bindSize(StringRef name, Value value) {
    if (!e.bounds.isNonNegative(e.bounds.sumOf(value)))
      demand(e.compute(Opcode::Ge, value, e.integer(0)),
             fmt::format("'{}' of '{}' would be negative", name, signature.name));
    bind(name, sizeObject(value));
  }

  bool isKnown(const SizeExpr &size) {
    e.spend();
    const auto *name = std::get_if<std::string>(&size.head);
    return name ? known(*name).has_value()
                : llvm::all_of(size.operands, [&](const SizeExpr &part) { return isKnown(part); });
  }

  /// Binds the one unknown in `size` so that it equals `extent`, if it can be had by undoing `+`,
  /// `-` and `*`.
  bool solve(const SizeExpr &size, Value extent) {
    if (isKnown(size))
      return false;
    if (const auto *name = std::get_if<std::string>(&size.head)) {
      bindSize(*name, extent);
      return true;
    }
    const Opcode op = std::get<Opcode>(size.head);
    if (op > Opcode::Mul || isKnown(size.operands[0]) == isKnown(size.operands[1]))
      return false;
    const size_t unknown = isKnown(size.operands[0]) ? 1 : 0;
    const Value other = evaluate(size.operands[1 - unknown]);
    if (op == Opcode::Sub && unknown == 1)
      return solve(size.operands[1], e.compute(Opcode::Sub, other, extent));
    const Opcode inverse = op == Opcode::Mul   ? Opcode::FloorDiv
                           : op == Opcode::Add ? Opcode::Sub
                                               : Opcode::Add;
    return solve(size.operands[unknown], e.compute(inverse, extent, other));
  }

  /// Names that stand alone are bound first, since that loses nothing.
  bool bindFromShapes() {
    for (const bool alone : {true, false}) {
      bool progress = false;
      for (const Parameter &parameter : signature.parameters)
        if (const Tensor *tensor = tensorOf(parameter))
          for (auto [size, extent] : llvm::zip(parameter.shape, tensor->extents()))
            progress |= size.operands.empty() == alone && solve(size, extent);
      if (progress)
        return true;
    }
    return false;
  }

  bool bindDefault() {
    for (const Parameter &parameter : signature.parameters) {
      if (known(parameter.name))
        continue;
      if (parameter.isAuto)
        bind(parameter.name,
             elaborator.chosen(fmt::format("{}.{}.{}", signature.name, number, parameter.name)));
      else if (parameter.defaultValue)
        bind(parameter.name, elaborator.objectOf(*parameter.defaultValue));
      else if (parameter.computedDefault && isKnown(*parameter.computedDefault))
        bind(parameter.name, sizeObject(evaluate(*parameter.computedDefault)));
      if (known(parameter.name))
        return true;
    }
    return false;
  }

  void complete(const Parameter &parameter) {
    const StringRef name = parameter.name;
    if (parameter.isTensor())
      return completeTensor(parameter);
    const Object value = require(name);
    if (parameter.kind == Parameter::Kind::Type) {
      toType(e, value, name);
    } else if (parameter.kind == Parameter::Kind::Scalar) {
      if (!isScalar(value))
        e.error("'{}' of '{}' is a scalar, but got {}", name, signature.name, value);
      bind(name, convert(e, value, elementOf(parameter)));
    } else if (const std::optional<Number> number = constantOf(value)) {
      bind(name, *number);
    } else if (!value.is<StringRef>() && !value.is<DType>()) {
      e.error("'{0}' of '{1}' is a const, but here it is {2} that is known only at run time; pass "
              "{0}=..., or declare what it comes from as 'const'",
              name, signature.name, value);
    }
  }

  void completeTensor(const Parameter &parameter) {
    if (known(parameter.name) == Object())
      return;
    SmallVector<Value> extents;
    for (const SizeExpr &size : parameter.shape)
      extents.push_back(evaluate(size));
    const Tensor *tensor = tensorOf(parameter);
    if (!tensor)
      return bind(parameter.name,
                  scratch(e, elementOf(parameter), extents, /*zeroed=*/true, parameter.name));
    for (auto [axis, expected, actual] : llvm::enumerate(extents, tensor->extents())) {
      std::string complaint =
          fmt::format("axis {} of '{}' does not have the extent that '{}' declares", axis,
                      parameter.name, signature.name);
      if (integerOf(expected) && integerOf(actual))
        complaint += fmt::format(": it is {}, not {}", *integerOf(actual), *integerOf(expected));
      const std::optional<int64_t> gap = e.bounds.difference(expected, actual);
      demand(gap ? e.constant(*gap == 0 ? 1 : 0, DType::Bool)
                 : e.compute(Opcode::Eq, expected, actual),
             complaint);
    }
  }

  void separateOverlaps() {
    llvm::DenseMap<Value, StringRef> written;
    for (const Parameter &parameter : signature.parameters)
      if (const Tensor *tensor = tensorOf(parameter); tensor && tensor->writable)
        if (const auto [first, fresh] = written.try_emplace(tensor->memory, tensor->name); !fresh)
          e.error("'{}' writes both '{}' and '{}', so they cannot be one tensor", signature.name,
                  first->second, tensor->name);
    for (const Parameter &parameter : signature.parameters) {
      const Tensor *tensor = tensorOf(parameter);
      if (tensor && !tensor->writable && written.contains(tensor->memory))
        bind(parameter.name, Tensor{elaborator.callPrelude("_copy", {*tensor}).as<Tensor>()->memory,
                                    parameter.name});
    }
  }

  Elaborator &elaborator;
  Emitter &e;
  const Signature &signature;
  Frame &callee;
  /// Among the calls of this kernel, from 1 on.
  const int64_t number = ++elaborator.kernelCalls[signature.name];
};

Object Elaborator::callKernel(const Closure &closure, const Arguments &arguments) {
  if (e.stage != Stage::Host || !files.signatures.contains(closure.function))
    e.error("the kernel '{}' can be called only by another kernel's host code; to inline it into a "
            "program, make it a plain def",
            closure.function->name);
  return KernelCall(*this, closure).run(arguments);
}

} // namespace kiln::frontend
