#include "frontend/elaborate/attributes.h"
#include "frontend/elaborate/elaborator.h"
#include "frontend/elaborate/iteration.h"
#include "frontend/elaborate/memory.h"
#include "frontend/elaborate/printing.h"
#include "frontend/elaborate/shapes.h"

#include <llvm/Support/SaveAndRestore.h>

namespace kiln::frontend {
namespace {

using Kind = Expression::Kind;

Object itemOfTuple(Emitter &e, ArrayRef<Object> items, const Object &index) {
  const int64_t length = std::ssize(items);
  if (const auto *slice = index.as<Slice>()) {
    const Picked picked = pick(e, *slice, length);
    std::vector<Object> part;
    for (const int64_t i : llvm::seq(picked.count))
      part.push_back(items[picked.start + i * picked.step]);
    return e.tuple(std::move(part));
  }
  if (isScalar(index) && !constantOf(index))
    e.error("a tuple's index must be known when compiling; loop over unroll(range(...)), or "
            "stack(...) the items into a tile");
  const int64_t i = toConstant(e, index, "a tuple's index");
  if (i < -length || i >= length)
    e.error("index {} is outside a tuple of {}", i, length);
  return items[i < 0 ? i + length : i];
}

} // namespace

Object Elaborator::evaluate(const Expression &expression) {
  const Visit visit(*this, expression.position);
  const ArrayRef<Expression> operands = expression.operands;
  const auto all = [&] {
    std::vector<Object> items;
    for (const Expression &operand : operands)
      evaluateInto(operand, items);
    return items;
  };
  switch (expression.kind) {
  case Kind::Name:
    return lookup(expression.name);
  case Kind::Number:
    return expression.number;
  case Kind::String:
    return expression.name;
  case Kind::None:
    return None();
  case Kind::Ellipsis:
    return Ellipsis();
  case Kind::Format:
    return interpolate(e, all());
  case Kind::Tuple:
    return e.tuple(all());
  case Kind::Slice:
    return Slice{e.tuple(all())};
  case Kind::Comprehension:
    return comprehension(expression);
  case Kind::Unary:
    if (expression.name == "not")
      return truthOf(e.negation(condition(operands[0])));
    return unary(expression.name, evaluate(operands[0]));
  case Kind::Binary: {
    Object result = evaluate(operands[0]);
    for (auto [i, op] : llvm::enumerate(expression.operators)) {
      const Object right = evaluate(operands[i + 1]);
      const Visit step(*this, op.position);
      result = binary(op.spelling, result, right, {operands[i].text, operands[i + 1].text});
    }
    return result;
  }
  case Kind::Comparison:
    return comparison(expression, 0, evaluate(operands[0]));
  case Kind::Logical:
    return logical(expression, /*truthOnly=*/false);
  case Kind::Conditional:
    return choose(
        condition(operands[1]), [&] { return evaluate(operands[0]); },
        [&] { return evaluate(operands[2]); });
  case Kind::Lambda:
    return close(*expression.function);
  case Kind::Call:
    return call(expression);
  case Kind::Attribute:
    return attribute(e, evaluate(operands[0]), expression.name, isBuiltIn(expression.name));
  case Kind::Subscript:
    return item(evaluate(operands[0]), operands[1]);
  case Kind::Keyword:
  case Kind::Starred:
    break;
  }
  llvm_unreachable("the parser makes these only inside calls and tuples");
}

void Elaborator::evaluateInto(const Expression &expression, std::vector<Object> &items) {
  if (expression.kind != Kind::Starred)
    return items.push_back(evaluate(expression));
  const Visit visit(*this, expression.position);
  const Tuple unpacked = unroll(e, evaluate(expression.operands[0]));
  e.spend(unpacked.weight);
  llvm::append_range(items, unpacked.items());
}

Value Elaborator::condition(const Expression &expression) {
  const Visit visit(*this, expression.position);
  return toCondition(e, expression.kind == Kind::Logical ? logical(expression, /*truthOnly=*/true)
                                                         : evaluate(expression));
}

Object Elaborator::choose(Value condition, llvm::function_ref<Object()> a,
                          llvm::function_ref<Object()> b) {
  if (const std::optional<Bits> holds = bitsOf(condition))
    return *holds ? a() : b();
  Frame &temporary = variables.newFrame(frame);
  Variable &chosen = temporary["if"];
  flow.branch(
      condition, [&] { variables.set(chosen, {a()}); }, [&] { variables.set(chosen, {b()}); });
  temporary.active = false;
  if (!chosen.binding.value)
    e.error("this expression {}", chosen.binding.problem);
  return *chosen.binding.value;
}

Object Elaborator::logical(const Expression &expression, bool truthOnly) {
  const auto valueOf = [&](const Expression &operand) {
    return truthOnly ? truthOf(condition(operand)) : evaluate(operand);
  };
  const bool both = expression.name == "and";
  Object result = valueOf(expression.operands[0]);
  for (const Expression &operand : llvm::drop_begin(expression.operands)) {
    const Value holds = toCondition(e, result);
    const auto right = [&] { return valueOf(operand); };
    const auto left = [&]() -> Object {
      const bool isBool = result.is<Tile>() && result.as<Tile>()->dtype == DType::Bool;
      return isBool ? Number::boolean(!both) : result;
    };
    result = both ? choose(holds, right, left) : choose(holds, left, right);
  }
  return result;
}

Object Elaborator::comparison(const Expression &expression, size_t step, const Object &left) {
  const Operator &op = expression.operators[step];
  const Object right = evaluate(expression.operands[step + 1]);
  const Visit visit(*this, op.position);
  Object result = compare(op.spelling, left, right);
  if (expression.operators.size() > 1 && !isScalar(result))
    e.error("comparisons chain only on scalars, but this one gives {}; write (a < x) & (x < b)",
            result);
  if (step + 1 == expression.operators.size())
    return result;
  return choose(
      toCondition(e, result), [&] { return comparison(expression, step + 1, right); },
      [] { return Object(Number::boolean(false)); });
}

Object Elaborator::comprehension(const Expression &expression) {
  const ArrayRef<Expression> operands = expression.operands;
  const Tuple sequence = unroll(e, evaluate(operands[2]));
  const llvm::SaveAndRestore inner(frame, &variables.newFrame(frame));
  std::vector<Object> items;
  for (const Object &item : sequence.items()) {
    assign(operands[1], item);
    const std::optional<Bits> kept = operands.size() > 3 ? bitsOf(condition(operands[3])) : 1;
    if (!kept)
      e.error("the 'if' of a comprehension must be known when compiling");
    if (*kept)
      items.push_back(evaluate(operands[0]));
  }
  frame->active = false;
  return e.tuple(std::move(items));
}

Tuple Elaborator::subscripts(const Expression &expression) {
  const Object index = evaluate(expression);
  if (expression.kind == Kind::Comprehension ||
      (expression.kind == Kind::Tuple && expression.text.starts_with("[")))
    e.error("a list is not a subscript; make it a tile with stack(...)");
  return index.is<Tuple>() ? *index.as<Tuple>() : e.tuple({index});
}

Object Elaborator::item(const Object &base, const Expression &index) {
  if (const auto *tuple = base.as<Tuple>())
    return itemOfTuple(e, tuple->items(), evaluate(index));
  if (const auto *tensor = base.as<Tensor>())
    return load(e, {*tensor, subscripts(index)});
  if (!isNumeric(base))
    e.error("{} has no elements to subscript{}", base,
            base.is<None>() ? "; test an optional tensor with 'is not None' first" : "");
  const Tuple items = subscripts(index);
  return subscript(e, toTile(e, base), items.items());
}

} // namespace kiln::frontend
