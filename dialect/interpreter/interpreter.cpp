// Each value gets one tile that holds it, and each op becomes a step: a closure that reads the
// tiles of its operands and fills those of its results. Running a block is running its steps in
// order.
#include "dialect/interpreter/interpreter.h"

#include "dialect/interpreter/memory.h"
#include "dialect/tile/scalar.h"
#include "runtime/base/error.h"
#include "runtime/base/hooks.h"

#include <llvm/ADT/TypeSwitch.h>

#include <numeric>

using namespace mlir;
using namespace kiln::tile;

namespace kiln::interpreter {
namespace {

using Step = std::function<void()>;

std::string whereIs(Operation *op) {
  auto location = op->getLoc()->findInstanceOf<FileLineColLoc>();
  if (!location)
    return "<unknown>";
  return fmt::format("{}:{}:{}", location.getFilename().str(), location.getLine(),
                     location.getColumn());
}

Step inOrder(std::vector<Step> steps) {
  return [steps = std::move(steps)] {
    for (const Step &step : steps)
      step();
  };
}

Shape integersOf(const std::vector<const Tile *> &scalars) {
  Shape integers;
  for (const Tile *scalar : scalars)
    integers.push_back(scalar->integer());
  return integers;
}

/// Moves to the next point of a grid in row-major order; false after the last.
bool advance(Shape &index, const Shape &counts) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < counts[axis])
      return true;
    index[axis] = 0;
  }
  return false;
}

double valueOfNibble(Nibble format, int nibble) {
  constexpr std::array magnitudes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  if (format == Nibble::E2M1)
    return nibble < 8 ? magnitudes[nibble] : -magnitudes[nibble - 8];
  return format == Nibble::I4 && nibble >= 8 ? nibble - 16 : nibble;
}

/// The last op in the scratch tensor's block that uses it, or holds a use of it.
Operation *lastUseOf(ScratchOp scratch) {
  Operation *last = scratch;
  for (Operation *user : scratch->getUsers())
    if (Operation *op = scratch->getBlock()->findAncestorOpInBlock(*user);
        last->isBeforeInBlock(op))
      last = op;
  return last;
}

class Interpreter {
public:
  explicit Interpreter(const Call &call) : call(call) {}

  /// A failed `assert` takes the place of any later error, of which it is the likely cause.
  void run(KernelOp kernel) {
    try {
      prepare (*kernel.getBody())();
    } catch (const Error &) {
      if (!failure)
        throw;
    }
    if (failure)
      raiseAssert(*failure);
  }

private:
  /// The ops of a block, without its terminator.
  Step prepare(Block &block) {
    std::vector<Step> steps;
    std::multimap<Operation *, Buffer *> lastUses;
    for (ScratchOp scratch : block.getOps<ScratchOp>())
      lastUses.emplace(lastUseOf(scratch), bufferOf(scratch));
    for (Operation &op : block) {
      if (!op.hasTrait<OpTrait::IsTerminator>())
        if (Step step = dispatch(&op))
          steps.push_back(std::move(step));
      for (auto [user, buffer] : llvm::make_range(lastUses.equal_range(&op)))
        steps.emplace_back([buffer] { *buffer = {}; });
    }
    return inOrder(std::move(steps));
  }

  /// Gives no step for an op whose result never changes: that is filled in at once.
  Step dispatch(Operation *op) {
    if (const std::optional<Arithmetic> arithmetic = arithmeticOf(op))
      return prepare(op, *arithmetic);
    return TypeSwitch<Operation *, Step>(op)
        .Case<SizeOp, ScalarOp>([&](auto op) { return set(op, call.scalar(op.getName())); })
        .Case([](CoveredOp) { return Step(); })
        .Case([&](SmCountOp op) { return set(op, call.device.smCount()); })
        .Case<arith::ConstantOp, TensorOp, ScratchOp, CheckOp, GridOp, FailOp, PrintOp, scf::IfOp,
              scf::ForOp, scf::WhileOp, LoadOp, StoreOp, AtomicOp, DecodeOp, IotaOp, BroadcastOp,
              PermuteOp, ReshapeOp, SliceOp, ConcatOp, ReduceOp, ScanOp, SweepOp, TakeOp, SortOp,
              HistogramOp, DotOp>([&](auto op) { return prepare(op); })
        .Default([](Operation *op) -> Step {
          fail("{}: error: this {} is not part of the tile language", whereIs(op),
               op->getName().getStringRef().str());
        });
  }

  /// Null for an optional operand that is absent.
  Tile *tileOf(Value value) {
    if (!value)
      return nullptr;
    std::unique_ptr<Tile> &tile = tiles[value];
    if (!tile)
      tile = std::make_unique<Tile>(shapeOf(value).vec());
    return tile.get();
  }

  std::vector<const Tile *> tilesOf(ValueRange values) {
    std::vector<const Tile *> result;
    for (const Value value : values)
      result.push_back(tileOf(value));
    return result;
  }

  Buffer *bufferOf(Value value) { return &buffers[value.getDefiningOp()]; }

  Step set(Value value, Bits bits) {
    llvm::fill(tileOf(value)->elements, bits);
    return {};
  }

  /// Assigns all at once, as a loop may hand its arguments back in another order.
  Step assign(ValueRange targets, ValueRange sources) {
    std::vector<Step> reads, writes;
    for (auto [target, source] : llvm::zip_equal(targets, sources)) {
      auto copy = std::make_shared<Tile>(*tileOf(source));
      reads.emplace_back([copy, from = tileOf(source)] { copy->elements = from->elements; });
      writes.emplace_back([copy, to = tileOf(target)] { to->elements.swap(copy->elements); });
    }
    llvm::append_range(reads, writes);
    return inOrder(std::move(reads));
  }

  /// Runs a region of one block, if it has one, and assigns what it yields.
  Step prepare(Region &region, ValueRange targets) {
    if (region.empty())
      return [] {};
    Block &block = region.front();
    return inOrder({prepare(block), assign(targets, block.getTerminator()->getOperands())});
  }

  // Host code and messages.

  Step prepare(TensorOp op) {
    *bufferOf(op) = {op.getName().str(), call.tensor(op.getName()),
                     op.getMode() == Mode::In ? nullptr : std::make_unique<Shadow>()};
    if (Tensor &view = bufferOf(op)->view; std::exchange(view.fresh, false))
      std::fill(view.range().begin, view.range().end, std::byte{0});
    return {};
  }

  Step prepare(ScratchOp op) {
    if (op.getExtents().size() > maxRank)
      fail("{}: error: scratch has more than {} axes", whereIs(op), maxRank);
    return [op, buffer = bufferOf(op), extents = tilesOf(op.getExtents())]() mutable {
      try {
        buffer->scratch.emplace(dtypeOf(op.getType()), Dims(integersOf(extents)));
      } catch (const Error &error) {
        fail("{}: error: {}", whereIs(op), error.what());
      }
      buffer->name = "scratch";
      buffer->view = buffer->scratch->view();
      buffer->view.fresh = !op.getZeroed();
      buffer->shadow = std::make_unique<Shadow>();
    };
  }

  Step prepare(CheckOp op) {
    return [op, condition = tileOf(op.getCondition())]() mutable {
      if (!condition->scalar())
        fail("{}: error: assertion failed{}{}", whereIs(op), op.getMessage().empty() ? "" : ": ",
             op.getMessage().str());
    };
  }

  Step prepare(GridOp op) {
    std::vector<Tile *> indices;
    for (const Value index : op.getBody()->getArguments())
      indices.push_back(tileOf(index));
    return [this, indices, axes = tilesOf(op.getCounts()), body = prepare(*op.getBody())] {
      const Shape counts = integersOf(axes);
      if (std::ranges::min(counts) < 1)
        return;
      memory.beginGrid();
      Shape index(counts.size());
      do {
        for (auto [tile, i] : llvm::zip(indices, index))
          tile->scalar() = i;
        hooks.checkInterrupt();
        memory.beginProgram(index);
        body();
      } while (advance(index, counts));
    };
  }

  Step prepare(FailOp op) {
    return [this, message = Message{whereIs(op), {op.getMessage().str()}}] {
      if (!failure)
        failure = message;
    };
  }

  Step prepare(PrintOp op) {
    Message message{whereIs(op)};
    for (const StringRef piece : op.getText().getAsValueRange<StringAttr>())
      message.text.push_back(piece.str());
    for (auto [value, isUnsigned] : llvm::zip(op.getValues(), op.getIsUnsigned()))
      message.values.push_back({dtypeOf(value.getType(), isUnsigned), shapeOf(value).vec()});
    return [this, message, values = tilesOf(op.getValues())] {
      std::vector<Bits> elements;
      for (const Tile *value : values)
        llvm::append_range(elements, value->elements);
      call.device.reports().print(message, elements);
    };
  }

  // Control flow.

  Step prepare(scf::IfOp op) {
    return
        [condition = tileOf(op.getCondition()), then = prepare(op.getThenRegion(), op.getResults()),
         otherwise = prepare(op.getElseRegion(), op.getResults())] {
          condition->scalar() ? then() : otherwise();
        };
  }

  Step prepare(scf::ForOp op) {
    const Value counter = op.getInductionVar();
    if (!counter.getType().isInteger(64) || op.getUnsignedCmp())
      fail("{}: error: a loop needs a signed i64 counter", whereIs(op));
    const Step loop = [counter = tileOf(counter), lower = tileOf(op.getLowerBound()),
                       upper = tileOf(op.getUpperBound()), step = tileOf(op.getStep()),
                       body = prepare(op.getRegion(), op.getRegionIterArgs()), op] {
      if (step->integer() < 1)
        fail("{}: error: a loop needs a positive step, but got {}", whereIs(op), step->integer());
      for (__int128 i = lower->integer(); i < upper->integer(); i += step->integer()) {
        hooks.checkInterrupt();
        counter->scalar() = static_cast<Bits>(i);
        body();
      }
    };
    return inOrder({assign(op.getRegionIterArgs(), op.getInitArgs()), loop,
                    assign(op.getResults(), op.getRegionIterArgs())});
  }

  Step prepare(scf::WhileOp op) {
    scf::ConditionOp test = op.getConditionOp();
    const Step loop = [before = prepare(*op.getBeforeBody()), holds = tileOf(test.getCondition()),
                       enter = assign(op.getAfterArguments(), test.getArgs()),
                       after = prepare(op.getAfter(), op.getBeforeArguments())] {
      for (before(); holds->scalar(); before()) {
        hooks.checkInterrupt();
        enter();
        after();
      }
    };
    return inOrder({assign(op.getBeforeArguments(), op.getInits()), loop,
                    assign(op.getResults(), test.getArgs())});
  }

  // Memory.

  interpreter::Access accessOf(tile::Access op) {
    if (!op->getParentOfType<GridOp>())
      fail("{}: error: host code cannot touch the elements of a tensor", whereIs(op));
    interpreter::Access access{
        bufferOf(op.getMemory()), {}, tileOf(op.getMask()), memory.addSite(whereIs(op))};
    const Shape &shape = tileOf(op.getTile())->shape;
    for (const Subscript &subscript : op.getSubscripts()) {
      const Tile *index = tileOf(subscript.index);
      Shape strides(shape.size());
      if (subscript.isSpan())
        strides[subscript.axis] = 1;
      else if (subscript.isGather())
        llvm::copy(rowMajorStrides(index->shape), strides.begin() + subscript.axis);
      access.subscripts.push_back({index, tileOf(subscript.stop), positionsOf(shape, strides)});
    }
    return access;
  }

  Step prepare(LoadOp op) {
    return [this, access = accessOf(op), fill = tileOf(op.getFill()), result = tileOf(op)] {
      memory.load(access, fill ? fill->scalar() : 0, *result);
    };
  }

  Step prepare(StoreOp op) {
    return [this, access = accessOf(op), value = tileOf(op.getValue())] {
      memory.store(access, *value);
    };
  }

  Step prepare(AtomicOp op) {
    return [this, access = accessOf(op), combiner = opcodeOf(op.getKind()), acqRel = op.getAcqRel(),
            value = tileOf(op.getValue()), expected = tileOf(op.getExpected()),
            old = tileOf(op)] { memory.atomic(access, combiner, acqRel, *value, expected, *old); };
  }

  // Values.

  Step prepare(Operation *op, Arithmetic arithmetic) {
    std::vector<const Tile *> operands = tilesOf(op->getOperands());
    Tile *result = tileOf(op->getResult(0));
    if (arithmetic.op == Opcode::Select && operands[0]->shape.empty())
      return [=] { result->elements = operands[operands[0]->integer() ? 1 : 2]->elements; };
    operands.resize(3, operands[0]);
    return [=] {
      evaluateEach(arithmetic, operands[0]->elements.data(), operands[1]->elements.data(),
                   operands[2]->elements.data(), result->elements);
    };
  }

  Step prepare(arith::ConstantOp op) {
    auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
    if (!dense || dense.isSplat())
      return set(op, bitsOf(op.getValue()));
    llvm::transform(dense.getValues<Attribute>(), tileOf(op)->elements.begin(), bitsOf);
    return {};
  }

  Step prepare(DecodeOp op) {
    std::array<Bits, 16> table{};
    for (const int nibble : llvm::seq(16))
      table[nibble] = fromDouble(valueOfNibble(op.getFormat(), nibble), dtypeOf(op.getType()));
    return [table, bytes = tileOf(op.getBytes()), shifts = tileOf(op.getShift()),
            result = tileOf(op)] {
      std::ranges::transform(
          bytes->elements, shifts->elements, result->elements.begin(),
          [&](Bits byte, Bits shift) { return table[byte >> (shift & 4) & 15]; });
    };
  }

  Step prepare(IotaOp op) {
    std::vector<Bits> &elements = tileOf(op)->elements;
    std::iota(elements.begin(), elements.end(), 0);
    return {};
  }

  /// A result whose element `i` is the source's element `first + i . strides`.
  Step rearrange(Value source, Value target, const Shape &strides, int64_t first = 0) {
    Tile *result = tileOf(target);
    return [from = tileOf(source), positions = positionsOf(result->shape, strides, first), result] {
      pick(*from, positions, *result);
    };
  }

  Step prepare(BroadcastOp op) {
    const Shape &from = tileOf(op.getSource())->shape;
    Shape strides(shapeOf(op.getType()).size());
    for (auto [axis, extent, stride] : llvm::zip(op.getAxes(), from, rowMajorStrides(from)))
      strides[axis] = extent == 1 ? 0 : stride;
    return rearrange(op.getSource(), op, strides);
  }

  Step prepare(PermuteOp op) {
    const Shape from = rowMajorStrides(tileOf(op.getSource())->shape);
    Shape strides;
    for (const int64_t axis : op.getOrder())
      strides.push_back(from[axis]);
    return rearrange(op.getSource(), op, strides);
  }

  Step prepare(ReshapeOp op) {
    return rearrange(op.getSource(), op, rowMajorStrides(tileOf(op)->shape));
  }

  Step prepare(SliceOp op) {
    Shape strides = rowMajorStrides(tileOf(op.getSource())->shape);
    int64_t first = 0;
    for (auto [stride, start, step] : llvm::zip(strides, op.getStarts(), op.getSteps())) {
      first += start * stride;
      stride *= step;
    }
    return rearrange(op.getSource(), op, strides, first);
  }

  Step prepare(ConcatOp op) {
    return [sources = tilesOf(op.getSources()), axis = op.getAxis(), result = tileOf(op)] {
      concat(sources, axis, *result);
    };
  }

  Step prepare(ReduceOp op) {
    using enum Combiner;
    const Combiner kind = op.getCombiner();
    const Opcode combiner = kind == Add                   ? Opcode::Add
                            : kind == Max || kind == UMax ? Opcode::Max
                                                          : Opcode::Min;
    return [combiner, type = dtypeOf(op.getType(), kind == UMax || kind == UMin),
            source = tileOf(op.getSource()), axis = op.getAxis(),
            result = tileOf(op)] { reduce(combiner, type, *source, axis, *result); };
  }

  Step prepare(ScanOp op) {
    return [type = dtypeOf(op.getType()), source = tileOf(op.getSource()), axis = op.getAxis(),
            result = tileOf(op)] { scan(type, *source, axis, *result); };
  }

  Step prepare(SweepOp op) {
    Block &body = op.getCombiner().front();
    const auto arguments = body.getArguments();
    const auto written = [&](ValueRange values) {
      std::vector<Tile *> result;
      for (const Value value : values)
        result.push_back(tileOf(value));
      return result;
    };
    const size_t width = op.getWidth();
    const Sweep how{.axis = op.getAxis(),
                    .running = op.getRunning(),
                    .reverse = op.getReverse(),
                    .sources = tilesOf(op.getSources()),
                    .initial = tilesOf(op.getInitial()),
                    .results = written(op.getResults()),
                    .total = written(arguments.take_front(width)),
                    .next = written(arguments.slice(width, width)),
                    .combine = prepare(op.getCombiner(), arguments.take_front(width))};
    return inOrder(
        {assign(arguments.drop_front(2 * width), op.getCaptures()), [how] { sweep(how); }});
  }

  Step prepare(TakeOp op) {
    return [source = tileOf(op.getSource()), index = tileOf(op.getIndex()), axis = op.getAxis(),
            result = tileOf(op)] { take(*source, *index, axis, *result); };
  }

  Step prepare(SortOp op) {
    return [type = dtypeOf(op.getSource().getType(), op.getIsUnsigned()),
            descending = op.getDescending(), source = tileOf(op.getSource()), axis = op.getAxis(),
            values = tileOf(op.getValues()), indices = tileOf(op.getIndices())] {
      sort(type, descending, *source, axis, *values, *indices);
    };
  }

  Step prepare(HistogramOp op) {
    return [source = tileOf(op.getSource()), axis = op.getAxis(), result = tileOf(op)] {
      histogram(*source, axis, *result);
    };
  }

  Step prepare(DotOp op) {
    const DotTypes types{dtypeOf(op.getLhs().getType(), op.getIsUnsigned()),
                         dtypeOf(op.getRhs().getType(), op.getIsUnsigned()), dtypeOf(op.getType()),
                         op.getPrecision() == Precision::Tf32 &&
                             op.getLhs().getType().getElementType().isF32()};
    return [types, lhs = tileOf(op.getLhs()), metadata = tileOf(op.getMetadata()),
            rhs = tileOf(op.getRhs()), accumulator = tileOf(op.getAccumulator()),
            result = tileOf(op)] { dot(types, *lhs, metadata, *rhs, accumulator, *result); };
  }

  const Call &call;
  Memory memory;
  DenseMap<Value, std::unique_ptr<Tile>> tiles;
  std::map<Operation *, Buffer> buffers;
  /// The first `assert` that a program has failed.
  std::optional<Message> failure;
};

} // namespace

void run(KernelOp kernel, const Call &call) { Interpreter(call).run(kernel); }

} // namespace kiln::interpreter
