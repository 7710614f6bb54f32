// Calls of built-in functions, casts and helpers.
#include "frontend/elaborate/builtins.h"
#include "frontend/elaborate/conversions.h"
#include "frontend/elaborate/elaborator.h"
#include "frontend/parse/limits.h"

#include <llvm/Support/SaveAndRestore.h>

namespace kiln::frontend {

Closure Elaborator::close(const Function &function) {
  if (function.isKernel) {
    kernels[&function] = frame;
    return {&function, frame};
  }
  std::vector<Object> defaults;
  for (const Formal &formal : function.formals)
    if (formal.defaultValue)
      defaults.push_back(evaluate(*formal.defaultValue));
  e.spend(function.formals.size());
  return {&function, frame, e.tuple(std::move(defaults))};
}

Object Elaborator::call(const Expression &expression) {
  const Object callee = evaluate(expression.operands[0]);
  const auto *builtin = callee.as<const Builtin *>();
  Arguments arguments;
  for (const Expression &argument : llvm::drop_begin(expression.operands)) {
    if (argument.kind == Expression::Kind::Keyword) {
      arguments.named.emplace_back(argument.name, evaluate(argument.operands[0]));
      continue;
    }
    if (builtin && (*builtin)->takesPlace() && arguments.texts.empty() &&
        argument.kind == Expression::Kind::Subscript) {
      const Object base = evaluate(argument.operands[0]);
      arguments.positional.push_back(
          base.is<Tensor>() ? Place{*base.as<Tensor>(), subscripts(argument.operands[1])}
                            : item(base, argument.operands[1]));
    } else {
      evaluateInto(argument, arguments.positional);
    }
    arguments.texts.push_back(argument.text);
  }
  return call(callee, arguments);
}

Object Elaborator::call(const Object &callee, const Arguments &arguments) {
  if (const auto *builtin = callee.as<const Builtin *>())
    return (*builtin)->call(e, arguments, [&](const Object &function, std::vector<Object> given) {
      return function.is<StringRef>() ? callPrelude(*function.as<StringRef>(), std::move(given))
                                      : call(function, {.positional = std::move(given)});
    });
  if (const auto *type = callee.as<DType>())
    return castTo(e, *match(e, nameOf(*type), Slot{"x"}, arguments)[0], *type);
  const auto *closure = callee.as<Closure>();
  if (!closure)
    e.error("{} cannot be called{}", callee,
            callee.is<Tensor>() ? "; subscript it with [...]" : "");
  return closure->function->isKernel ? callKernel(*closure, arguments)
                                     : callHelper(*closure, arguments);
}

Object Elaborator::callHelper(const Closure &closure, const Arguments &arguments) {
  const Function &function = *closure.function;
  SmallVector<Slot> slots;
  for (const Formal &formal : function.formals)
    slots.push_back(
        {formal.name, formal.defaultValue.has_value(), formal.variadic, formal.keywordOnly});
  const std::vector<std::optional<Object>> values = match(e, function.name, slots, arguments);

  Frame &callee = variables.newFrame(closure.frame, &function);
  ArrayRef<Object> defaults = closure.defaults.items();
  for (auto [formal, value] : llvm::zip(function.formals, values)) {
    const Object fallback = formal.defaultValue ? defaults.consume_front() : Object();
    callee[formal.name].binding = {.value = value.value_or(fallback),
                                   .assigned = formal.position,
                                   .onHost = e.stage != Stage::Program};
  }
  return inlineCall(callee);
}

Object Elaborator::callPrelude(StringRef name, std::vector<Object> arguments) {
  const Object function = *(*topLevels.lookup(&files.prelude()))[name].binding.value;
  return call(function, {.positional = std::move(arguments)});
}

Object Elaborator::inlineCall(Frame &callee) {
  const llvm::SaveAndRestore deeper(calls, calls + 1);
  if (calls > limits::calls)
    e.error("calls nest more than {} deep; every call is inlined, so a recursion has to end on a "
            "constant",
            limits::calls);
  // A frame outweighs an expression, and is kept for closures.
  constexpr size_t stepsPerCall = 8;
  e.spend(stepsPerCall);
  const llvm::SaveAndRestore inPrelude(e.inPrelude, callee.inPrelude);
  if (callee.inPrelude)
    return runBody(callee);
  e.callers.push_back(e.location());
  Object result = runBody(callee);
  e.callers.pop_back();
  return result;
}

Object Elaborator::runBody(Frame &callee) {
  const Function &function = *callee.function;
  const llvm::SaveAndRestore inner(frame, &callee);
  const Visit visit(*this, function.position);
  flow.call([&] {
    execute(function.body);
    if (flow.running())
      leave({.kind = Statement::Kind::Return});
  });
  callee.active = false;
  const Binding &result = callee.result().binding;
  if (result.conflicting) {
    e.position = result.assigned;
    e.error("the result of '{}' {}", function.name, result.problem);
  }
  return result.value.value_or(Object());
}

} // namespace kiln::frontend
