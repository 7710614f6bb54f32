#include "driver/library/scalars.h"

#include "dialect/tile/scalar.h"
#include "dialect/tile/tile.h"
#include "runtime/base/derivation.h"
#include "runtime/base/error.h"

#include <llvm/ADT/SetVector.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>
#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace kiln::driver {
namespace {

/// The host's ops that depend on the scalar, in order. Fails if one cannot move into a program.
FailureOr<SmallVector<Operation *>> hostUsersOf(tile::ScalarOp scalar) {
  llvm::SetVector<Operation *> found;
  found.insert(scalar);
  for (size_t next = 0; next < found.size(); ++next) {
    for (Operation *user : found[next]->getUsers()) {
      if (user->getParentOfType<tile::GridOp>())
        continue;
      if (user->getNumRegions() > 0 || user->getNumResults() != 1 || !isMemoryEffectFree(user) ||
          isa<tile::MemoryType>(user->getResult(0).getType()))
        return emitError(user->getLoc())
               << "'" << scalar.getName()
               << "' was passed as a tensor, which only programs can read, but host code needs it "
                  "here; pass a number, or move this into the grid";
      found.insert(user);
    }
  }
  SmallVector<Operation *> ordered;
  scalar->getParentOp()->walk([&](Operation *op) {
    if (op != scalar && found.contains(op))
      ordered.push_back(op);
  });
  return ordered;
}

LogicalResult moveToMemory(tile::ScalarOp scalar) {
  const auto users = hostUsersOf(scalar);
  if (failed(users))
    return failure();
  OpBuilder builder(scalar);
  const DType element = tile::dtypeOf(scalar.getType(), scalar.getIsUnsigned());
  const auto type = tile::MemoryType::get(builder.getContext(), 0,
                                          tile::storageTypeOf(element, builder.getContext()));
  const Value memory = tile::TensorOp::create(builder, scalar.getLoc(), type, tile::Mode::In,
                                              scalar.getName(), ValueRange(), nullptr);
  scalar->getParentOp()->walk([&](tile::GridOp grid) {
    llvm::SetVector<Value> needed;
    getUsedValuesDefinedAbove(grid.getBodyRegion(), needed);
    for (Operation *op : llvm::reverse(*users))
      if (needed.contains(op->getResult(0)))
        needed.insert_range(op->getOperands());
    if (!needed.contains(scalar))
      return;
    builder.setInsertionPointToStart(&grid.getBodyRegion().front());
    IRMapping copies;
    copies.map(scalar.getResult(), tile::LoadOp::create(builder, scalar.getLoc(), scalar.getType(),
                                                        memory, ArrayRef<tile::Subscript>())
                                       .getResult());
    for (Operation *op : *users)
      if (needed.contains(op->getResult(0)))
        builder.clone(*op, copies);
    for (const auto [old, copy] : copies.getValueMap())
      replaceAllUsesInRegionWith(old, copy, grid.getBodyRegion());
  });
  for (Operation *op : llvm::reverse(*users))
    op->erase();
  scalar.erase();
  return success();
}

class ScalarsInMemory final : public Source {
public:
  ScalarsInMemory(const Source &source, std::string_view kernel, std::set<std::string> moved)
      : source(source), names(std::move(moved)), changed(source.signature(kernel)) {
    for (Parameter &parameter : changed.parameters) {
      for (const std::string &name : names) {
        const auto needs = [&](const SizeExpr &size) { return mentions(size, name); };
        if (llvm::any_of(parameter.shape, needs) ||
            needs(parameter.computedDefault.value_or(SizeExpr())))
          fail("{}: '{}' must be a number and not a tensor, as '{}' depends on it", changed.name,
               name, parameter.name);
      }
      if (names.contains(parameter.name))
        parameter = {parameter.name, Parameter::Kind::In, parameter.element};
    }
  }

  std::vector<std::string> kernels() const override { return {changed.name}; }
  Signature signature(std::string_view) const override { return changed; }
  bool hasAutoConstants() const override { return source.hasAutoConstants(); }
  frontend::Diagnostics::Sources files() const override { return source.files(); }

  OwningOpRef<ModuleOp> build(std::string_view kernel, const Instance &instance,
                              MLIRContext &context) const override {
    OwningOpRef<ModuleOp> module = source.build(kernel, instance, context);
    const frontend::Diagnostics diagnostics(context, files());
    Region &body = (*module->getOps<tile::KernelOp>().begin()).getBodyRegion();
    for (tile::ScalarOp scalar : llvm::to_vector(body.getOps<tile::ScalarOp>()))
      if (names.contains(scalar.getName().str()) && failed(moveToMemory(scalar)))
        diagnostics.raise();
    return module;
  }

private:
  const Source &source;
  std::set<std::string> names;
  Signature changed;
};

} // namespace

std::unique_ptr<Source> withScalarsInMemory(const Source &source, std::string_view kernel,
                                            std::set<std::string> names) {
  return std::make_unique<ScalarsInMemory>(source, kernel, std::move(names));
}

} // namespace kiln::driver
