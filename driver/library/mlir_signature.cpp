#include "driver/library/mlir_signature.h"

#include "dialect/tile/scalar.h"

#include <llvm/ADT/StringSet.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace kiln::driver {
namespace {

/// `budget` counts down the ops that may still be read, since shared values are written out anew.
std::optional<SizeExpr> expressionOf(Value value, int &budget) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.getType().isInteger() || --budget < 0)
    return std::nullopt;
  if (isa<tile::SizeOp, tile::ScalarOp>(op))
    return SizeExpr{op->getAttrOfType<StringAttr>("name").str()};
  if (Attribute constant; matchPattern(value, m_Constant(&constant)))
    return SizeExpr{toInteger(tile::bitsOf(constant), tile::dtypeOf(value.getType()))};

  // A signature computes in `i64`, so anything narrower could wrap unnoticed.
  const auto arithmetic = tile::arithmeticOf(op);
  if (!arithmetic || (arithmetic->result != DType::I64 && arithmetic->result != DType::Bool))
    return std::nullopt;
  SizeExpr expression{arithmetic->op};
  for (const Value operand : op->getOperands()) {
    auto part = expressionOf(operand, budget);
    if (!part)
      return std::nullopt;
    expression.operands.push_back(std::move(*part));
  }
  return expression;
}

FailureOr<Parameter> parameterOf(tile::TensorOp tensor) {
  using Kind = Parameter::Kind;
  const Kind kind = tensor.getMode() == tile::Mode::In    ? Kind::In
                    : tensor.getMode() == tile::Mode::Out ? Kind::Out
                                                          : Kind::InOut;
  Parameter parameter{tensor.getName().str(), kind, tile::dtypeOf(tensor.getType())};
  for (const Value extent : tensor.getExtents()) {
    constexpr int maxOps = 256;
    int budget = maxOps;
    auto expression = expressionOf(extent, budget);
    if (!expression)
      return tensor.emitError() << "axis " << parameter.shape.size() << " of '" << parameter.name
                                << "' must be i64 arithmetic, of at most " << maxOps
                                << " ops, on sizes, scalar parameters and constants";
    parameter.shape.push_back(std::move(*expression));
  }
  return parameter;
}

} // namespace

FailureOr<Signature> signatureOf(tile::KernelOp kernel) {
  Signature signature{kernel.getSymName().str()};
  llvm::StringSet<> names;
  for (Operation &op : *kernel.getBody()) {
    if (!isa<tile::SizeOp, tile::ScalarOp, tile::TensorOp>(op))
      continue;
    const std::string name = op.getAttrOfType<StringAttr>("name").str();
    if (!names.insert(name).second)
      return op.emitError() << "'" << name << "' is declared twice";
    if (auto scalar = dyn_cast<tile::ScalarOp>(op)) {
      signature.parameters.push_back(
          {name, Parameter::Kind::Scalar, tile::dtypeOf(scalar.getType(), scalar.getIsUnsigned())});
    } else if (auto tensor = dyn_cast<tile::TensorOp>(op)) {
      auto parameter = parameterOf(tensor);
      if (failed(parameter))
        return failure();
      signature.parameters.push_back(std::move(*parameter));
    } else {
      signature.sizes.push_back(name);
    }
  }
  return signature;
}

Facts declaredFacts(tile::KernelOp kernel) {
  Facts facts;
  for (auto tensor : kernel.getOps<tile::TensorOp>())
    if (const tile::FactsAttr declared = tensor.getFactsAttr())
      facts[tensor.getName().str()] = {declared.getUnitAxis(), declared.getAligned(),
                                       declared.getWholeVectors(), declared.getSmall()};
  return facts;
}

} // namespace kiln::driver
