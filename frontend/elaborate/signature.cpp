// Reads a kernel's signature. Extents and defaults are elaborated like any expression, with every
// size and integer parameter unknown, and the IR that this leaves is read back as a `SizeExpr`.
#include "dialect/tile/scalar.h"
#include "frontend/elaborate/builtins.h"
#include "frontend/elaborate/conversions.h"
#include "frontend/elaborate/elaborator.h"
#include "frontend/parse/limits.h"

#include <llvm/Support/SaveAndRestore.h>

namespace kiln::frontend {
namespace {

using Kind = Expression::Kind;

bool isName(const Expression &expression, StringRef name) {
  return expression.kind == Kind::Name && expression.name == name;
}

bool isAnnotated(const Formal &formal, StringRef name) {
  return formal.annotation && isName(*formal.annotation, name);
}

std::optional<Literal> literalOf(const Object &object) {
  if (const auto *type = object.as<DType>())
    return *type;
  if (const auto *text = object.as<StringRef>())
    return text->str();
  const std::optional<Number> number = constantOf(object);
  if (!number)
    return std::nullopt;
  if (number->type == DType::Bool)
    return number->bits != 0;
  return isFloat(number->type) ? Literal(toDouble(number->bits, DType::F64))
                               : Literal(static_cast<int64_t>(number->bits));
}

void collectNames(const SizeExpr &size, Names &names) {
  if (const auto *name = std::get_if<std::string>(&size.head))
    names.insert(*name);
  for (const SizeExpr &operand : size.operands)
    collectNames(operand, names);
}

} // namespace

class Elaborator::SignatureReader {
public:
  SignatureReader(Elaborator &elaborator, const Function &function)
      : elaborator(elaborator), e(elaborator.e), frame(*elaborator.frame), function(function) {}

  Signature read() {
    signature.name = function.name;
    for (const Formal &formal : function.formals)
      if (isAnnotated(formal, "dtype"))
        types.insert(formal.name);
    for (const Formal &formal : function.formals)
      signature.parameters.push_back(classify(formal));
    for (auto [parameter, formal] : llvm::zip(signature.parameters, function.formals))
      declare(parameter, formal);
    for (auto [parameter, formal] : llvm::zip(signature.parameters, function.formals))
      if (parameter.isTensor())
        readShape(parameter, tensorTypeOf(formal).operands[1]);
    for (auto [parameter, formal] : llvm::zip(signature.parameters, function.formals))
      if (formal.defaultValue)
        readDefault(parameter, *formal.defaultValue);
    refuseTunedShapes();
    refuseDefaultsOfAuto();
    return std::move(signature);
  }

private:
  static Parameter::Kind kindOf(const Expression &annotation) {
    using enum Parameter::Kind;
    if (annotation.kind != Kind::Subscript)
      return isName(annotation, "const") ? Constant : isName(annotation, "dtype") ? Type : Scalar;
    const Expression &head = annotation.operands[0];
    return isName(head, "Out") ? Out : isName(head, "InOut") ? InOut : In;
  }

  /// The `f32[M, N]` of a tensor's annotation.
  static const Expression &tensorTypeOf(const Formal &formal) {
    const Expression &annotation = *formal.annotation;
    return kindOf(annotation) == Parameter::Kind::In ? annotation : annotation.operands[1];
  }

  Parameter classify(const Formal &formal) {
    const Visit visit(elaborator, formal.position);
    if (formal.variadic)
      e.error("a kernel has a fixed number of parameters; remove the '*'");
    if (!formal.annotation)
      e.error("a kernel's parameter needs a type, as in '{0}: f32[M, N]', '{0}: Out[f32[M]]', "
              "'{0}: f32' or '{0}: const'",
              formal.name);
    Parameter parameter{formal.name.str(), kindOf(*formal.annotation)};
    if (parameter.kind == Parameter::Kind::Scalar)
      parameter.element = elementOf(*formal.annotation);
    if (parameter.isTensor()) {
      if (tensorTypeOf(formal).kind != Kind::Subscript)
        e.error("a written tensor needs a type and a shape, as in Out[f32[M, N]]");
      parameter.element = elementOf(tensorTypeOf(formal).operands[0]);
    }
    return parameter;
  }

  std::variant<DType, std::string> elementOf(const Expression &expression) {
    const Visit visit(elaborator, expression.position);
    if (expression.kind == Kind::Name) {
      const StringRef name = expression.name;
      if (types.contains(name))
        return name.str();
      if (!parseDType(name) && !elaborator.find(name)) {
        SmallVector<StringRef> known = {"const", "dtype", "Out", "InOut"};
        llvm::append_range(known, dtypeNames);
        const std::string guess = didYouMean(name, known);
        e.error("'{}' is not a type{}", name,
                guess.empty() ? fmt::format("; use one of {}, or declare '{}: dtype'",
                                            fmt::join(dtypeNames, " "), name)
                              : guess);
      }
    }
    return toType(e, elaborator.evaluate(expression), "a parameter's type");
  }

  void declareUnknown(StringRef name) {
    frame[name].binding.value =
        Tile{e.create<tile::SizeOp>(e.typeOf(DType::I64), name), DType::I64};
  }

  void declare(const Parameter &parameter, const Formal &formal) {
    const auto *type = std::get_if<DType>(&parameter.element);
    const Expression *fallback = formal.defaultValue ? &*formal.defaultValue : nullptr;
    const bool otherConstant =
        fallback && (fallback->kind == Kind::String || isFloat(fallback->number.type));
    if (parameter.kind == Parameter::Kind::Constant
            ? !otherConstant
            : parameter.kind == Parameter::Kind::Scalar && type && !isFloat(*type))
      return declareUnknown(formal.name);
    frame[formal.name].binding.problem =
        "is not an integer, and shapes and defaults depend only on "
        "integers; compute this in the kernel's body";
  }

  /// Makes a size of each name in a shape that means nothing else.
  void declareSizes(const Expression &expression) {
    if (expression.kind == Kind::Name) {
      const Variable *variable = elaborator.find(expression.name);
      const bool taken = variable
                             ? !variable->binding.value || !variable->binding.value->is<Closure>()
                             : !findBuiltin(expression.name) && lookupBuiltin(e, expression.name);
      if (!taken) {
        signature.sizes.push_back(expression.name.str());
        declareUnknown(expression.name);
      }
    }
    const bool headed = expression.kind == Kind::Call || expression.kind == Kind::Attribute;
    for (const Expression &operand : llvm::drop_begin(expression.operands, headed ? 1 : 0))
      declareSizes(operand);
  }

  void readShape(Parameter &parameter, const Expression &shape) {
    const Visit visit(elaborator, shape.position);
    declareSizes(shape);
    const Tuple extents = elaborator.subscripts(shape);
    e.memoryTypeOf(DType::F32, extents.items().size());
    for (const Object &extent : extents.items()) {
      if (extent.is<Ellipsis>()) {
        readLeadingAxes(parameter);
        continue;
      }
      const Value value = toIndex(e, extent, "an extent");
      if (integerOf(value).value_or(0) < 0)
        e.error("a tensor's extent cannot be negative, but got {}; give it a name", extent);
      parameter.shape.push_back(sizeOf(value));
    }
  }

  /// All that a kernel sees of them is one axis, whose extent is a size named `...`.
  void readLeadingAxes(Parameter &parameter) {
    if (!parameter.shape.empty())
      e.error("'...' stands for the leading axes, so it comes first, as in f32[..., N]");
    parameter.shape.push_back({"..."});
    if (!llvm::is_contained(signature.sizes, "..."))
      signature.sizes.emplace_back("...");
  }

  void readDefault(Parameter &parameter, const Expression &expression) {
    const Visit visit(elaborator, expression.position);
    if (parameter.isTensor()) {
      if (expression.kind != Kind::None)
        e.error("the only default of a tensor is None, which makes it optional");
      parameter.optional = true;
      return;
    }
    // As in Python, `BM: const = BM` means the one outside.
    auto own = frame.variables.extract(parameter.name);
    if (isName(expression, "auto") && !elaborator.find("auto")) {
      if (parameter.kind != Parameter::Kind::Constant)
        e.error("only a 'const' parameter can be auto");
      parameter.isAuto = true;
    } else if (expression.kind == Kind::Call && isName(expression.operands[0], "tune")) {
      readCandidates(parameter, ArrayRef(expression.operands).drop_front());
    } else if (const Object value = elaborator.evaluate(expression);
               value.is<Tile>() && !constantOf(value)) {
      if (parameter.kind == Parameter::Kind::Type)
        toType(e, value, "the default of a type");
      parameter.computedDefault = sizeOf(value.as<Tile>()->value);
    } else {
      parameter.defaultValue = constantFor(parameter, value);
    }
    frame.variables.insert(std::move(own));
  }

  void readCandidates(Parameter &parameter, ArrayRef<Expression> arguments) {
    if (parameter.kind != Parameter::Kind::Constant)
      e.error("only a 'const' parameter can be tuned");
    std::vector<Object> candidates;
    for (const Expression &argument : arguments) {
      if (argument.kind == Kind::Keyword)
        e.error("tune takes only its candidates, as in tune(128, 64)");
      elaborator.evaluateInto(argument, candidates);
    }
    if (candidates.empty())
      e.error("tune needs at least one candidate, as in tune(128, 64)");
    for (const Object &candidate : candidates)
      parameter.candidates.push_back(constantFor(parameter, candidate));
    parameter.defaultValue = parameter.candidates.front();
  }

  Literal constantFor(const Parameter &parameter, const Object &value) {
    const std::optional<Literal> literal = literalOf(value);
    if (!literal)
      e.error("'{}' needs a constant number, string or type here, but got {}", parameter.name,
              value);
    const auto *type = std::get_if<DType>(&parameter.element);
    if (parameter.kind == Parameter::Kind::Type)
      toType(e, value, "the default of a type");
    else if (parameter.kind == Parameter::Kind::Scalar)
      convert(e, value, type ? *type : DType::F64);
    else if (constantOf(value) && constantOf(value)->type == DType::U64)
      e.error("{} does not fit i64; make '{}' a u64 parameter", value, parameter.name);
    return *literal;
  }

  SizeExpr sizeOf(Value value) {
    int64_t terms = 0;
    return sizeOf(value, terms);
  }

  SizeExpr sizeOf(Value value, int64_t &terms) {
    e.spend();
    if (++terms > limits::sizeTerms)
      e.error("an extent or a default has at most {} terms", limits::sizeTerms);
    const bool integral = value.getType().isInteger(64) || value.getType().isInteger(1);
    if (const std::optional<int64_t> constant = integerOf(value); constant && integral)
      return {*constant};
    if (auto size = value.getDefiningOp<tile::SizeOp>())
      return {size.getName().str()};
    mlir::Operation *op = value.getDefiningOp();
    const std::optional<Arithmetic> arithmetic = op ? tile::arithmeticOf(op) : std::nullopt;
    if (!integral || !arithmetic || isUnsigned(arithmetic->type))
      e.error("an extent or a computed default is i64 arithmetic on sizes and parameters; compute "
              "this in the kernel's body");
    if (arithmetic->op == Opcode::Cast)
      return sizeOf(op->getOperand(0), terms);
    SizeExpr result{arithmetic->op};
    for (const Value operand : op->getOperands())
      result.operands.push_back(sizeOf(operand, terms));
    return result;
  }

  void refuseTunedShapes() {
    Names shaping;
    llvm::DenseMap<StringRef, size_t> positions;
    for (auto [i, parameter] : llvm::enumerate(signature.parameters)) {
      positions[parameter.name] = i;
      for (const SizeExpr &extent : parameter.shape)
        collectNames(extent, shaping);
    }
    for (size_t next = 0; next < shaping.size(); ++next) {
      const auto found = positions.find(shaping[next]);
      if (found == positions.end())
        continue;
      const Parameter &parameter = signature.parameters[found->second];
      const Visit visit(elaborator, function.formals[found->second].position);
      if (parameter.isTunable())
        e.error("'{}' is {}, so it cannot shape a parameter: each candidate has to take the same "
                "arguments; use scratch(...) for a tensor that depends on it",
                parameter.name, parameter.isAuto ? "auto" : "tuned");
      if (parameter.computedDefault)
        collectNames(*parameter.computedDefault, shaping);
    }
  }

  void refuseDefaultsOfAuto() {
    for (auto [parameter, formal] : llvm::zip(signature.parameters, function.formals)) {
      Names used;
      if (parameter.computedDefault)
        collectNames(*parameter.computedDefault, used);
      const Visit visit(elaborator, formal.position);
      for (const Parameter &other : signature.parameters)
        if (other.isAuto && used.contains(other.name))
          e.error("'{}' is auto, so the default of '{}' cannot depend on it; compute this in the "
                  "kernel's body",
                  other.name, parameter.name);
    }
  }

  Elaborator &elaborator;
  Emitter &e;
  Frame &frame;
  const Function &function;
  Names types;
  Signature signature;
};

llvm::DenseMap<const Function *, Signature> Elaborator::signatures() {
  llvm::DenseMap<const Function *, Signature> all;
  for (const auto &[function, home] : kernels) {
    const llvm::SaveAndRestore inner(frame, &variables.newFrame(home));
    all[function] = SignatureReader(*this, *function).read();
  }
  return all;
}

} // namespace kiln::frontend
