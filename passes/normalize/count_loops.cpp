// Gives every loop whose length can be worked out beforehand the form of a `for`, and expresses the
// counters that a `for` carries by its variable. The passes that overlap iterations need both.
//
//   at = 0
//   while at < K:                         for t in range(cdiv(K, 64)):
//       ...at...                   ->         ...64 * t...
//       at += 64
//
// Each way out of the loop, be it its condition or a `break`, has to compare something that grows
// or shrinks by the same amount in each iteration with something that stays as it is. It may also
// test a flag that the iteration before has set by such a comparison.
#include "passes/analysis/integers.h"
#include "passes/normalize/tidy.h"
#include "passes/support/loops.h"
#include "passes/support/obstacle.h"
#include "passes/support/pass.h"

using namespace mlir;
using enum mlir::arith::CmpIPredicate;

namespace kiln::passes {
namespace {

/// The values of some conditions.
using Assumptions = llvm::SmallDenseMap<Value, bool>;

/// A condition with its negations taken off, and the value that it has to have.
std::pair<Value, bool> stripped(Value condition, bool wanted = true) {
  auto flip = condition.getDefiningOp<arith::XOrIOp>();
  return flip && constantInteger(flip.getRhs()).value_or(0) ? stripped(flip.getLhs(), !wanted)
                                                            : std::pair(condition, wanted);
}

std::optional<bool> decided(Value condition, const Assumptions &assumed) {
  const auto [base, wanted] = stripped(condition);
  const auto found = assumed.find(base);
  return found == assumed.end() ? std::nullopt : std::optional(found->second == wanted);
}

/// A value that a select or a branch chooses.
struct Choice {
  Value condition, whenTrue, whenFalse;
};

std::optional<Choice> choiceOf(Value value) {
  if (auto select = value.getDefiningOp<arith::SelectOp>())
    return Choice{select.getCondition(), select.getTrueValue(), select.getFalseValue()};
  auto branch = value.getDefiningOp<scf::IfOp>();
  if (!branch)
    return std::nullopt;
  const unsigned number = cast<OpResult>(value).getResultNumber();
  return Choice{branch.getCondition(), branch.thenYield().getOperand(number),
                branch.elseYield().getOperand(number)};
}

Value resolve(Value value, const Assumptions &assumed) {
  const std::optional<Choice> choice = choiceOf(value);
  const std::optional<bool> taken = choice ? decided(choice->condition, assumed) : std::nullopt;
  return taken ? resolve(*taken ? choice->whenTrue : choice->whenFalse, assumed) : value;
}

bool onlyReads(Region &region, const Assumptions &assumed) {
  return llvm::all_of(region.getOps(), [&](Operation &op) {
    auto branch = dyn_cast<scf::IfOp>(op);
    if (const std::optional<bool> taken =
            branch ? decided(branch.getCondition(), assumed) : std::nullopt)
      return onlyReads(op.getRegion(*taken ? 0 : 1), assumed);
    return isa<tile::LoadOp>(op) || isMemoryEffectFree(&op);
  });
}

/// The loop goes on while `first + growth * t` has not passed `limit`, in iteration `t`.
struct Limit {
  Linear first, growth;
  Type type;
  Value limit;
  bool inclusive = false, rising = true;
  /// It goes on until the two are equal, however often the counter wraps on the way.
  bool exact = false;
  /// For a comparison that is carried to the next iteration, what the first has in its place, and
  /// the value that goes on.
  std::pair<Value, bool> firstFlag;
};

/// The loop ends when a condition is other than `wanted`: before an iteration, or inside one.
struct Exit {
  Value condition;
  bool wanted = true, inside = false;
  SmallVector<Limit, 1> limits;
};

class Counting {
public:
  Counting(scf::WhileOp loop, const Integers &integers) : loop(loop), integers(integers) {}

  Obstacle obstacle() {
    constexpr Obstacle uneven = "its condition does not compare a counter with a fixed limit";
    const auto isArgument = [&](Value value) {
      return llvm::is_contained(loop.getBeforeArguments(), value);
    };
    if (!llvm::all_of(loop.getBefore().getOps(), [](Operation &op) { return isPure(&op); }) ||
        !llvm::all_of(loop.getConditionOp().getArgs(), isArgument))
      return uneven;
    if (!findExits(loop.getConditionOp().getCondition()))
      return "it can also be left by a return or a failed assert";
    for (const Exit &exit : exits)
      goingOn[exit.condition] = exit.wanted;
    for (Exit &exit : exits)
      if (!findLimits(exit.condition, exit.wanted, exit.limits))
        return uneven;
    for (const Exit &exit : exits)
      for (const Limit &limit : exit.limits)
        if (!limit.exact && mayWrap(limit, exits.size() == 1 && exit.limits.size() == 1))
          return "its counter may overflow";
    return exits.empty() ? uneven : nullptr;
  }

  void apply() {
    Writer writer(loop);
    Value count;
    Assumptions holding;
    for (const Exit &exit : exits) {
      // An iteration that does something before it leaves is the last of the `for`.
      Assumptions leaving = holding;
      leaving[exit.condition] = !exit.wanted;
      const bool idle = !exit.inside || changesNothing(leaving);
      if (idle)
        holding[exit.condition] = exit.wanted;
      for (const Limit &limit : exit.limits) {
        Value own = iterationsWithin(limit, writer);
        if (const auto [flag, wanted] = limit.firstFlag; flag)
          own = writer.select(writer.compare(eq, flag, writer.constant(flag.getType(), wanted)),
                              writer.make<arith::AddIOp>(own, writer.index(1)), writer.index(0));
        own = idle ? own : writer.make<arith::AddIOp>(own, writer.index(1));
        count = count ? writer.make<arith::MinSIOp>(count, own) : own;
      }
    }
    for (const Exit &exit : exits)
      if (holding.contains(exit.condition) || onlySavesWork(exit.condition))
        Value(exit.condition)
            .replaceUsesWithIf(writer.constant(writer.getI1Type(), exit.wanted),
                               [&](OpOperand &use) { return loop->isAncestor(use.getOwner()); });

    auto counted =
        writer.make<scf::ForOp>(writer.index(0), count, writer.index(1), loop.getInits());
    counted.getBody()->clear();
    SmallVector<Value> arguments;
    for (auto [passed, result] : llvm::zip(loop.getConditionOp().getArgs(), loop.getResults())) {
      const unsigned number = cast<BlockArgument>(passed).getArgNumber();
      arguments.push_back(counted.getRegionIterArg(number));
      result.replaceAllUsesWith(counted.getResult(number));
    }
    for (auto [old, argument] : llvm::zip(loop.getAfterArguments(), arguments))
      old.replaceAllUsesWith(argument);
    counted.getBody()->getOperations().splice(counted.getBody()->end(),
                                              loop.getAfterBody()->getOperations());
    // What is left is erased later, so that nothing new takes the place of an analysed value.
    loop->remove();
  }

private:
  Value nextOf(BlockArgument carried) {
    return loop.getYieldOp().getOperand(carried.getArgNumber());
  }
  Value initialOf(BlockArgument carried) { return loop.getInits()[carried.getArgNumber()]; }

  /// The argument of the loop's test that a value is, in either region. May be null.
  BlockArgument carriedAs(Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    if (argument && argument.getOwner() == loop.getAfterBody())
      return cast<BlockArgument>(loop.getConditionOp().getArgs()[argument.getArgNumber()]);
    return argument && argument.getOwner() == loop.getBeforeBody() ? argument : nullptr;
  }

  /// The front end carries a code for how the last iteration ended, which is zero to go on.
  bool findExits(Value condition) {
    if (auto both = condition.getDefiningOp<arith::AndIOp>())
      return findExits(both.getLhs()) && findExits(both.getRhs());
    auto compare = condition.getDefiningOp<arith::CmpIOp>();
    const BlockArgument code = compare ? carriedAs(compare.getLhs()) : nullptr;
    if (!code || compare.getPredicate() != eq || constantInteger(compare.getRhs()) != 0) {
      const auto [base, wanted] = stripped(condition);
      exits.push_back({base, wanted});
      return true;
    }
    return code.hasOneUse() && constantInteger(initialOf(code)) == 0 && findBreaks(nextOf(code));
  }

  bool findBreaks(Value code) {
    const std::optional<Choice> choice = choiceOf(code);
    if (!choice)
      return constantInteger(code) == 0;
    const bool leavesIfTrue = constantInteger(choice->whenTrue).value_or(0) != 0;
    if (!leavesIfTrue && constantInteger(choice->whenFalse).value_or(0) == 0)
      return false;
    const auto [base, wanted] = stripped(choice->condition, !leavesIfTrue);
    exits.push_back({base, wanted, /*inside=*/true});
    return findBreaks(leavesIfTrue ? choice->whenFalse : choice->whenTrue);
  }

  /// A scalar's form under some assumptions, with what it carries as the arguments of its test.
  Linear formOf(Value value, const Assumptions &assumed) {
    const Linear own = *Linear::of(resolve(value, assumed));
    Linear form{own.constant};
    for (auto [term, factor] : own.terms) {
      const Value carried = carriedAs(term);
      form = form.plus(resolve(term, assumed) != term
                           ? formOf(term, assumed)
                           : Linear{.terms = {{carried ? carried : term, 1}}},
                       factor);
    }
    return form;
  }

  bool isFixed(const Linear &form) {
    return llvm::all_of(form.terms,
                        [&](Linear::Term term) { return isInvariant(term.first, loop); });
  }

  /// The first value and the growth of one side of a comparison.
  std::optional<Limit> progressOf(Value side, const Assumptions &assumed) {
    if (isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(side.getDefiningOp()))
      side = side.getDefiningOp()->getOperand(0);
    const Linear form = formOf(side, assumed);
    Limit progress{.first = form, .type = side.getType()};
    for (auto [term, factor] : form.terms) {
      if (const BlockArgument counter = carriedAs(term)) {
        progress.first = progress.first.substitute(counter, *Linear::of(initialOf(counter)));
        progress.growth = progress.growth.plus(formOf(nextOf(counter), goingOn), factor)
                              .plus({.terms = {{counter, 1}}}, -factor);
      }
    }
    return isFixed(progress.first) && isFixed(progress.growth) ? std::optional(progress)
                                                               : std::nullopt;
  }

  bool findLimits(Value condition, bool wanted, SmallVectorImpl<Limit> &limits,
                  std::pair<Value, bool> firstFlag = {}) {
    std::tie(condition, wanted) = stripped(condition, wanted);
    if (const BlockArgument flag = carriedAs(condition))
      return !firstFlag.first &&
             findLimits(resolve(nextOf(flag), goingOn), wanted, limits, {initialOf(flag), wanted});
    Operation *op = condition.getDefiningOp();
    if (wanted ? isa_and_present<arith::AndIOp>(op) : isa_and_present<arith::OrIOp>(op))
      return findLimits(op->getOperand(0), wanted, limits, firstFlag) &&
             findLimits(op->getOperand(1), wanted, limits, firstFlag);
    auto compare = dyn_cast_if_present<arith::CmpIOp>(op);
    if (!compare)
      return false;
    const auto test = wanted ? compare.getPredicate() : invertPredicate(compare.getPredicate());
    const unsigned moving = isInvariant(compare.getLhs(), loop);
    // A flag is read only if its iteration went on, but any other test may be in the last one.
    std::optional<Limit> limit =
        progressOf(op->getOperand(moving), firstFlag.first ? goingOn : Assumptions());
    if (!limit || !llvm::is_contained({slt, sle, sgt, sge, ne}, test) ||
        !isInvariant(op->getOperand(1 - moving), loop))
      return false;
    limit->limit = op->getOperand(1 - moving);
    limit->inclusive = test == sle || test == sge;
    limit->exact = test == ne;
    limit->firstFlag = firstFlag;
    limit->rising =
        limit->exact ? limit->growth.constant > 0 : (test == slt || test == sle) == (moving == 0);
    limit->growth = Linear().plus(limit->growth, limit->rising ? 1 : -1);
    limits.push_back(*limit);
    const Bounds growth = integers[limit->growth], end = integers[limit->limit];
    if (limit->exact &&
        !(llvm::isPowerOf2_64(limit->growth.asConstant().value_or(0)) &&
          llvm::isIntN(widthOf(*limit), end.low) && llvm::isIntN(widthOf(*limit), end.high)))
      return false;
    // An unsigned counter counts as a signed one, if it never reaches the sign bit.
    if (const int64_t most = llvm::maxIntN(widthOf(*limit));
        op->getOperand(moving).getDefiningOp<arith::ExtUIOp>() &&
        (limit->exact || !limit->rising || growth.low <= 0 || integers[limit->first].low < 0 ||
         std::max(integers[limit->first].high, end.high) > most - growth.high))
      return false;
    return growth.low > 0 &&
           growth.high <= std::min<int64_t>(INT32_MAX, llvm::maxIntN(widthOf(*limit)));
  }

  static unsigned widthOf(const Limit &limit) { return limit.type.getIntOrFloatBitWidth(); }

  /// A counter wraps only by jumping over a limit at the end of its type. Steps of a power of two
  /// would jump over it again and again, so if nothing else ends that loop it never ended at all.
  bool mayWrap(const Limit &limit, bool alone) {
    const Bounds end = integers[limit.limit], growth = integers[limit.growth];
    const int64_t most = llvm::maxIntN(widthOf(limit)) - growth.high + !limit.inclusive;
    const bool farAway =
        widthOf(limit) == 64 && integers[limit.first].isModerate() && growth.high < (1 << 20);
    return !(limit.rising ? end.high <= most : end.low >= -most) && !farAway &&
           !(alone && growth.low == growth.high && llvm::isPowerOf2_64(growth.low));
  }

  bool changesNothing(const Assumptions &assumed) {
    return onlyReads(loop.getAfter(), assumed) &&
           llvm::all_of(llvm::zip(loop.getAfterArguments(), loop.getResults()), [&](auto pair) {
             const auto &[argument, result] = pair;
             return result.use_empty() || resolve(nextOf(carriedAs(argument)), assumed) == argument;
           });
  }

  /// Whether a condition decides nothing but values that are not looked at after the loop, such as
  /// the last step of a counter. The last iteration can then run to its end.
  bool onlySavesWork(Value condition) {
    llvm::SetVector<Value> decided;
    decided.insert(condition);
    for (size_t i = 0; i < decided.size(); ++i) {
      for (OpOperand &use : Value(decided[i]).getUses()) {
        Operation *user = use.getOwner();
        if (user == loop.getYieldOp()) {
          if (llvm::any_of(llvm::zip(loop.getAfterArguments(), loop.getResults()), [&](auto pair) {
                const auto &[argument, result] = pair;
                return carriedAs(argument).getArgNumber() == use.getOperandNumber() &&
                       !result.use_empty();
              }))
            return false;
        } else if (isa<scf::YieldOp>(user) && isa<scf::IfOp>(user->getParentOp())) {
          decided.insert(user->getParentOp()->getResult(use.getOperandNumber()));
        } else if (isa<scf::IfOp>(user)
                       ? isMemoryEffectFree(user) && collect<scf::WhileOp>(user).empty()
                       : isMovable(user) && !user->hasTrait<OpTrait::IsTerminator>()) {
          decided.insert_range(user->getResults());
        } else {
          return false;
        }
      }
    }
    return true;
  }

  Value iterationsWithin(const Limit &limit, Writer &writer) {
    auto widen = [&](Value value) { return writer.resize(value, writer.getI64Type()); };
    auto compute = [&](Linear form) {
      for (Linear::Term &term : form.terms)
        term.first = copyOutOf(loop, term.first, writer);
      return widen(form.first(writer, limit.type));
    };
    const Value first = compute(limit.first);
    Value end = widen(copyOutOf(loop, limit.limit, writer));
    if (limit.exact)
      return stepsAcross(
          writer.make<arith::SubIOp>(limit.rising ? end : first, limit.rising ? first : end), limit,
          writer);
    if (limit.inclusive)
      end = writer.make<arith::AddIOp>(
          writer.clamp(end, INT64_MIN + !limit.rising, INT64_MAX - limit.rising),
          writer.index(limit.rising ? 1 : -1));
    return countSteps(writer, limit.rising ? first : end, limit.rising ? end : first,
                      compute(limit.growth),
                      integers[limit.first].isModerate() && integers[limit.limit].isModerate());
  }

  /// A counter whose steps do not divide the distance never arrives.
  static Value stepsAcross(Value distance, const Limit &limit, Writer &writer) {
    const Value step = writer.index(limit.growth.constant), never = writer.index(int64_t{1} << 62);
    if (widthOf(limit) < 64)
      distance = writer.make<arith::AndIOp>(
          distance, writer.constant(distance.getType(), llvm::maxUIntN(widthOf(limit))));
    const Value steps = writer.make<arith::MinUIOp>(
        writer.make<tile::FloorDivOp>(distance, step, /*is_unsigned=*/true), never);
    const Value rest =
        writer.make<arith::AndIOp>(distance, writer.index(limit.growth.constant - 1));
    return writer.select(writer.compare(eq, rest, writer.index(0)), steps, never);
  }

  scf::WhileOp loop;
  const Integers &integers;
  SmallVector<Exit, 1> exits;
  Assumptions goingOn;
};

/// Whether a loop loads tiles or multiplies them, other than in a loop further in.
bool hasWorkToOverlap(scf::WhileOp loop) {
  return llvm::any_of(collect<Operation *>(loop), [&](Operation *op) {
    return isa<tile::LoadOp, tile::DotOp>(op) && !tile::shapeOf(op->getResult(0)).empty() &&
           op->getParentOfType<LoopLikeOpInterface>() == loop;
  });
}

/// Whether anything has changed.
bool countWhileLoops(KernelOp kernel) {
  SmallVector<scf::WhileOp> loops = innerLoopsFirst<scf::WhileOp>(kernel);
  llvm::erase_if(loops, [](scf::WhileOp loop) { return !loop->getParentOfType<tile::GridOp>(); });
  if (loops.empty())
    return false;
  const Integers integers(kernel);
  SmallVector<OwningOpRef<scf::WhileOp>> replaced;
  for (const scf::WhileOp loop : loops) {
    Counting counting(loop, integers);
    if (const Obstacle obstacle = counting.obstacle()) {
      if (hasWorkToOverlap(loop))
        ruledOut(loop, "overlap of iterations", obstacle);
      continue;
    }
    counting.apply();
    loop->dropAllReferences();
    replaced.emplace_back(loop);
  }
  return !replaced.empty();
}

/// The ops that add to or take from a counter, the last first, if each does so by a fixed amount.
std::optional<SmallVector<OpOperand *>> incrementsOf(BlockArgument counter, scf::ForOp loop) {
  SmallVector<OpOperand *> increments;
  for (Value value = loop.getTiedLoopYieldedValue(counter)->get(); value != counter;) {
    Operation *op = value.getDefiningOp();
    if (!isa_and_present<arith::AddIOp, arith::SubIOp>(op) || op->getParentOp() != loop)
      return std::nullopt;
    const unsigned side = isa<arith::SubIOp>(op) || isInvariant(op->getOperand(1), loop);
    if (!isInvariant(op->getOperand(side), loop))
      return std::nullopt;
    increments.push_back(&op->getOpOperand(side));
    value = op->getOperand(1 - side);
  }
  return increments;
}

void replaceCounter(BlockArgument counter, ArrayRef<OpOperand *> increments, scf::ForOp loop,
                    bool moderate) {
  Writer writer(loop);
  const Type type = counter.getType();
  Value growth = writer.constant(type, 0);
  for (OpOperand *increment : increments)
    growth = writer
                 .create(loop.getLoc(), increment->getOwner()->getName().getIdentifier(),
                         {growth, copyOutOf(loop, increment->get(), writer)}, type)
                 ->getResult(0);
  const Value initial = loop.getTiedLoopInit(counter)->get();
  auto after = [&](Value iterations) -> Value {
    iterations = writer.broadcast(writer.resize(iterations, getElementTypeOrSelf(type)),
                                  tile::shapeOf(type));
    return writer.make<arith::AddIOp>(initial, writer.make<arith::MulIOp>(iterations, growth));
  };
  loop.getTiedLoopResult(counter).replaceAllUsesWith(after(
      countSteps(writer, loop.getLowerBound(), loop.getUpperBound(), loop.getStep(), moderate)));
  writer.setInsertionPointToStart(loop.getBody());
  counter.replaceAllUsesWith(after(writer.make<tile::FloorDivOp>(
      writer.make<arith::SubIOp>(loop.getInductionVar(), loop.getLowerBound()), loop.getStep(),
      /*is_unsigned=*/!moderate)));
}

/// Whether anything has changed.
bool replaceCounters(KernelOp kernel) {
  std::optional<Integers> integers;
  for (scf::ForOp loop : innerLoopsFirst(kernel)) {
    if (!loop->getParentOfType<tile::GridOp>() || !constantInteger(loop.getStep()))
      continue;
    for (const BlockArgument counter : loop.getRegionIterArgs()) {
      const auto increments = incrementsOf(counter, loop);
      if (!increments || getElementTypeOrSelf(counter).isInteger(1) || increments->empty())
        continue;
      if (!integers)
        integers.emplace(kernel);
      replaceCounter(counter, *increments, loop,
                     (*integers)[loop.getLowerBound()].isModerate() &&
                         (*integers)[loop.getUpperBound()].isModerate());
    }
  }
  return integers.has_value();
}

} // namespace

#define GEN_PASS_DEF_COUNTLOOPS
#include "passes/passes.h.inc"

struct CountLoops : impl::CountLoopsBase<CountLoops> {
  LogicalResult run(KernelOp kernel) override {
    for (const auto step : {countWhileLoops, replaceCounters}) {
      if (step(kernel)) {
        tidy(kernel);
      }
    }
    return success();
  }
};

} // namespace kiln::passes
