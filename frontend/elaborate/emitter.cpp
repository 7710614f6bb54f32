#include "frontend/elaborate/emitter.h"

#include "dialect/tile/scalar.h"
#include "frontend/parse/limits.h"

using namespace mlir;

namespace kiln::frontend {
namespace {

/// The ops that perform an opcode. Where none is named for unsigned integers, the signed one does.
struct OpNames {
  Opcode op;
  StringRef onFloats, onSigned, onUnsigned;
};

constexpr auto opNames = std::to_array<OpNames>({
    {Opcode::Add, "arith.addf", "arith.addi"},
    {Opcode::Sub, "arith.subf", "arith.subi"},
    {Opcode::Mul, "arith.mulf", "arith.muli"},
    {Opcode::Div, "arith.divf"},
    {Opcode::FloorDiv, "", "tile.floordiv"},
    {Opcode::CeilDiv, "", "tile.ceildiv"},
    {Opcode::Mod, "tile.mod", "tile.mod"},
    {Opcode::Pow, "math.powf"},
    {Opcode::Min, "arith.minimumf", "arith.minsi", "arith.minui"},
    {Opcode::Max, "arith.maximumf", "arith.maxsi", "arith.maxui"},
    {Opcode::And, "", "arith.andi"},
    {Opcode::Or, "", "arith.ori"},
    {Opcode::Xor, "", "arith.xori"},
    {Opcode::Shl, "", "tile.shl"},
    {Opcode::Shr, "", "tile.shr"},
    {Opcode::Neg, "arith.negf"},
    {Opcode::Abs, "math.absf", "math.absi"},
    {Opcode::NextPow2, "", "tile.next_pow2"},
    {Opcode::Floor, "math.floor"},
    {Opcode::Ceil, "math.ceil"},
    {Opcode::Sqrt, "math.sqrt"},
    {Opcode::Rsqrt, "math.rsqrt"},
    {Opcode::Exp, "math.exp"},
    {Opcode::Exp2, "tile.exp2"},
    {Opcode::Log, "math.log"},
    {Opcode::Log2, "math.log2"},
    {Opcode::Tanh, "math.tanh"},
    {Opcode::Erf, "math.erf"},
    {Opcode::Sin, "math.sin"},
    {Opcode::Cos, "math.cos"},
    {Opcode::Bitcast, "arith.bitcast", "arith.bitcast"},
    {Opcode::Fma, "math.fma"},
    {Opcode::Select, "arith.select", "arith.select"},
    {Opcode::FMin, "arith.minnumf"},
    {Opcode::FMax, "arith.maxnumf"},
    {Opcode::Atan2, "math.atan2"},
    {Opcode::Round, "math.roundeven"},
    {Opcode::Trunc, "math.trunc"},
    {Opcode::Log1p, "math.log1p"},
    {Opcode::Expm1, "math.expm1"},
    {Opcode::Popcount, "", "math.ctpop"},
});

StringRef opNameOf(Arithmetic arithmetic) {
  const auto [op, type, result] = arithmetic;
  if (op == Opcode::Cast) {
    if (isFloat(type) || isFloat(result))
      return "tile.cast";
    if (type != DType::Bool && bytesOf(result) < bytesOf(type))
      return "arith.trunci";
    return isSigned(type) ? "arith.extsi" : "arith.extui";
  }
  const OpNames &names = *llvm::find_if(opNames, [&](const OpNames &row) { return row.op == op; });
  if (isFloat(type))
    return names.onFloats;
  return isSigned(type) || names.onUnsigned.empty() ? names.onSigned : names.onUnsigned;
}

/// Erases the ops, and the results of `scf.if`, that nothing uses. Going backwards, one pass does.
void removeDeadCode(Block &block, IRRewriter &rewriter) {
  for (Operation *op = block.empty() ? nullptr : &block.back(), *previous = nullptr; op;
       op = previous) {
    previous = op->getPrevNode();
    if (isa<scf::IfOp>(op)) {
      BitVector unused(op->getNumResults());
      for (const OpResult result : op->getResults())
        unused[result.getResultNumber()] = result.use_empty();
      for (Region &side : op->getRegions())
        side.front().back().eraseOperands(unused);
      op = rewriter.eraseOpResults(op, unused);
    }
    for (Region &region : op->getRegions())
      removeDeadCode(region.front(), rewriter);
    if (isOpTriviallyDead(op))
      op->erase();
    else if (auto branch = dyn_cast<scf::IfOp>(op);
             branch && op->getNumResults() == 0 && branch.elseBlock()->without_terminator().empty())
      branch.elseBlock()->erase();
  }
}

} // namespace

Emitter::Emitter(MLIRContext &context, Diagnostics::Sources sources, StringRef name, Position start)
    : builder(&context), position(start), sources(std::move(sources)) {
  context.loadDialect<tile::TileDialect>();
  module = ModuleOp::create(location());
  builder.setInsertionPointToEnd(module->getBody());
  kernel = tile::KernelOp::create(builder, location(), name);
  enter(newBlock());
}

OwningOpRef<ModuleOp> Emitter::finish() {
  // The other blocks are trial runs of loops, and branches that became selects.
  Region &body = kernel.getBodyRegion();
  for (Block &abandoned : llvm::drop_begin(body))
    abandoned.dropAllReferences();
  while (!body.hasOneBlock())
    body.back().erase();
  IRRewriter rewriter(builder.getContext());
  removeDeadCode(body.front(), rewriter);
  return std::move(module);
}

void Emitter::raise(StringRef message, Position cause, StringRef note) const {
  std::string text = render(sources, location(), "error: " + message.str());
  if (cause.source)
    text += "\n" + pointAt(cause.source->name, cause.source->text, cause.line, cause.column,
                           "note: " + note.str());
  throw Error(text);
}

void Emitter::raiseAt(Location where, StringRef message) const {
  throw Error(render(sources, where, "error: " + message.str()));
}

Location Emitter::location() const {
  const Location here = FileLineColLoc::get(builder.getContext(), position.source->name,
                                            position.line, position.column);
  return callers.empty() ? here : CallSiteLoc::get(here, callers.back());
}

void Emitter::spend(size_t count) {
  steps += static_cast<int64_t>(count);
  if (steps > limits::steps)
    error("inlining and unrolling take more than {} steps; use a loop over range(...)",
          limits::steps);
}

Block *Emitter::newBlock() { return &kernel.getBodyRegion().emplaceBlock(); }

void Emitter::enter(Block *block) {
  if (std::ssize(open) > limits::nesting)
    error("run-time control flow nests more than {} levels deep here", limits::nesting);
  open.push_back(block);
  builder.setInsertionPointToEnd(block);
}

void Emitter::leave() {
  open.pop_back();
  builder.setInsertionPointToEnd(open.back());
}

bool Emitter::canSee(Value value) const {
  return !value || llvm::is_contained(open, value.getParentBlock());
}

Value Emitter::innermost(ArrayRef<Value> values) const {
  for (Block *block : llvm::reverse(open))
    for (Value value : values)
      if (value && value.getParentBlock() == block)
        return value;
  return {};
}

bool Emitter::canSee(const Object &object) {
  return !anyWithin(object, [&](const Object &part) {
    spend();
    if (const auto *tile = part.as<Tile>())
      return !canSee(tile->value);
    if (const auto *span = part.as<Span>())
      return !canSee(span->start) || !canSee(span->stop);
    if (const auto *range = part.as<Range>())
      return !canSee(range->start) || !canSee(range->stop) || !canSee(range->step);
    return part.is<Tensor>() && !canSee(part.as<Tensor>()->memory);
  });
}

Operation *Emitter::insert(const OperationState &state) {
  Operation *op = builder.create(state);
  if (++operations > limits::operations)
    error("the kernel has more than {} operations after inlining and unrolling; use a loop over "
          "range(...)",
          limits::operations);
  if (stage == Stage::TopLevel)
    error("the top level of a file computes only constants; move this into a @kernel");
  if (stage == Stage::Host && llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
    error("host code computes only scalars; move this tile inside the grid loop");
  return op;
}

Operation *Emitter::createAround(StringRef name, ValueRange operands, TypeRange results,
                                 ArrayRef<Block *> bodies) {
  OperationState state(location(), name, operands, results);
  for (size_t i = 0; i < bodies.size(); ++i)
    state.addRegion();
  Operation *op = insert(state);
  for (auto [region, body] : llvm::zip(op->getRegions(), bodies))
    body->moveBefore(&region, region.end());
  return op;
}

Value Emitter::constant(Bits bits, DType type) {
  const TypedAttr attribute = tile::constantOf(bits, typeOf(type));
  Value &value = constants[attribute];
  if (!value) {
    OpBuilder top = OpBuilder::atBlockBegin(open.front());
    if (lastConstant)
      top.setInsertionPointAfter(lastConstant);
    lastConstant = arith::ConstantOp::create(top, location(), attribute);
    value = lastConstant->getResult(0);
  }
  return value;
}

Value Emitter::smCount() {
  if (!multiprocessors) {
    // Every open block will join the kernel's after this point.
    const OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToEnd(open.front());
    multiprocessors = create<tile::SmCountOp>(typeOf(DType::I64));
  }
  return multiprocessors;
}

Value Emitter::simplify(Arithmetic arithmetic, ArrayRef<Value> operands) {
  std::array<std::optional<Bits>, 3> bits;
  llvm::transform(operands, bits.begin(), bitsOf);
  if (std::all_of(bits.begin(), bits.begin() + operands.size(),
                  [](auto b) { return b.has_value(); }))
    return constant(evaluate(arithmetic, *bits[0], bits[1].value_or(0), bits[2].value_or(0)),
                    arithmetic.result);
  const Opcode op = arithmetic.op;
  if (op == Opcode::Select && bits[0])
    return operands[*bits[0] ? 1 : 2];
  if (op == Opcode::Select && arithmetic.type == DType::Bool) {
    const Arithmetic both{Opcode::And, DType::Bool, DType::Bool};
    const Arithmetic either{Opcode::Or, DType::Bool, DType::Bool};
    if (bits[1] == 1 && bits[2] == 0)
      return operands[0];
    if (bits[2] == 0)
      return compute(both, {operands[0], operands[1]});
    if (bits[1] == 1)
      return compute(either, {operands[0], operands[2]});
  }
  if (!isInteger(arithmetic.type) || op > Opcode::Mul)
    return {};
  const Bits identity = op == Opcode::Mul ? 1 : 0;
  if (bits[1] == identity)
    return operands[0];
  return op != Opcode::Sub && bits[0] == identity ? operands[1] : Value();
}

Value Emitter::createArithmetic(Arithmetic arithmetic, ArrayRef<Value> operands) {
  const auto [op, type, result] = arithmetic;
  if (op >= Opcode::Eq && op <= Opcode::Ge) {
    using enum arith::CmpFPredicate;
    using enum arith::CmpIPredicate;
    const size_t i = static_cast<size_t>(op) - static_cast<size_t>(Opcode::Eq);
    if (isFloat(type))
      return create<arith::CmpFOp>(std::array{OEQ, UNE, OLT, OLE, OGT, OGE}[i], operands[0],
                                   operands[1]);
    const std::array onSigned{eq, ne, slt, sle, sgt, sge}, onUnsigned{eq, ne, ult, ule, ugt, uge};
    return create<arith::CmpIOp>((isSigned(type) ? onSigned : onUnsigned)[i], operands[0],
                                 operands[1]);
  }
  const StringRef name = opNameOf(arithmetic);
  OperationState state(location(), name, operands, typeOf(result, tile::shapeOf(operands[0])));
  if (name.starts_with("tile.") && (isUnsigned(type) || isUnsigned(result)))
    state.addAttribute("is_unsigned", builder.getUnitAttr());
  return insert(state)->getResult(0);
}

Value Emitter::compute(Arithmetic arithmetic, ArrayRef<Value> operands) {
  if (!tile::shapeOf(operands[0]).empty())
    return createArithmetic(arithmetic, operands);
  if (const Value simpler = simplify(arithmetic, operands))
    return simpler;
  const unsigned code = static_cast<unsigned>(arithmetic.op) << 16 |
                        static_cast<unsigned>(arithmetic.type) << 8 |
                        static_cast<unsigned>(arithmetic.result);
  Value &value = scalars[{code, operands.front(), operands[operands.size() / 2], operands.back()}];
  if (!value || !canSee(value)) {
    value = createArithmetic(arithmetic, operands);
    bounds.noteArithmetic(value, arithmetic, operands);
    intervals.noteArithmetic(value, arithmetic, operands);
  }
  return value;
}

Value Emitter::compute(Opcode op, Value a, Value b) {
  const bool compares = op >= Opcode::Eq && op <= Opcode::Ge;
  return compute({op, DType::I64, compares ? DType::Bool : DType::I64}, {a, b});
}

Value Emitter::negation(Value condition) {
  if (auto flip = condition.getDefiningOp<arith::XOrIOp>(); flip && bitsOf(flip.getRhs()) == 1)
    return flip.getLhs();
  return compute({Opcode::Xor, DType::Bool, DType::Bool}, {condition, constant(1, DType::Bool)});
}

Value Emitter::broadcast(Value source, ArrayRef<int64_t> axes, ArrayRef<int64_t> shape) {
  if (tile::shapeOf(source) == shape)
    return source;
  if (auto inner = source.getDefiningOp<tile::BroadcastOp>())
    return broadcast(inner.getSource(),
                     llvm::map_to_vector(inner.getAxes(), [&](int64_t i) { return axes[i]; }),
                     shape);
  return create<tile::BroadcastOp>(typeOf(tile::dtypeOf(source.getType()), shape), source, axes);
}

Type Emitter::typeOf(DType type, ArrayRef<int64_t> shape) const {
  if (std::ssize(shape) > limits::rank)
    error("a tile has at most {} axes, but this one has {}", limits::rank, shape.size());
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    if (extent < 1)
      error("every extent of a tile is at least 1, but this one has shape {}", shape);
    elements *= std::min(extent, limits::tileElements + 1);
    if (elements > limits::tileElements)
      error("a tile has at most {} elements, but this one has shape {}; walk it with tiles(...)",
            limits::tileElements, shape);
  }
  return tile::tileType(shape, tile::typeOf(type, builder.getContext()));
}

Type Emitter::memoryTypeOf(DType type, size_t rank) const {
  if (rank > limits::rank)
    error("a tensor has at most {} axes, but this one has {}", limits::rank, rank);
  MLIRContext *context = builder.getContext();
  return tile::MemoryType::get(context, static_cast<int64_t>(rank),
                               tile::storageTypeOf(type, context));
}

Tuple Emitter::tuple(std::vector<Object> items) {
  int64_t weight = std::ssize(items);
  int32_t depth = 0;
  for (const Object &item : items) {
    if (const Tuple *inner = partsOf(item)) {
      weight += inner->weight;
      depth = std::max(depth, inner->depth + 1);
    }
  }
  if (weight > limits::tupleItems || depth > limits::nesting)
    error("a tuple holds at most {} items, nested at most {} deep", limits::tupleItems,
          limits::nesting);
  spend(items.size());
  return {std::make_shared<const std::vector<Object>>(std::move(items)),
          static_cast<int32_t>(weight), depth};
}

StringRef Emitter::save(StringRef text) {
  spend(text.size() / 8);
  return llvm::StringSaver(allocator).save(text);
}

} // namespace kiln::frontend
