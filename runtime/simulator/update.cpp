#include "runtime/simulator/update.h"

#include <cmath>
#include <utility>

namespace kiln::sim {
namespace {

uint64_t updatedFloat(Update update, Type type, uint64_t old, uint64_t operand, bool isGlobal) {
  if (std::exchange(type.isPair, false))
    return updatedFloat(update, type, old >> 16, operand >> 16, isGlobal) << 16 |
           updatedFloat(update, type, old, operand, isGlobal);
  const auto flush = [&](double value) {
    return isGlobal && type.format == Format::F32 ? flushed(value, type.format) : value;
  };
  const double a = flush(valueOf(old, type.format)), b = flush(valueOf(operand, type.format));
  if (update == Update::Add)
    return encode(flush(a + b), type.format);
  return encode(update == Update::Min ? std::fmin(a, b) : std::fmax(a, b), type.format);
}

uint64_t updatedInteger(Update update, Type type, uint64_t old, uint64_t operand,
                        uint64_t replacement) {
  operand &= lowBits(type.bits);
  const bool less =
      type.isSigned ? signExtend(old, type.bits) < signExtend(operand, type.bits) : old < operand;
  switch (update) {
  case Update::Add:
    return old + operand;
  case Update::Min:
    return less ? old : operand;
  case Update::Max:
    return less ? operand : old;
  case Update::And:
    return old & operand;
  case Update::Or:
    return old | operand;
  case Update::Xor:
    return old ^ operand;
  case Update::Exchange:
    return operand;
  case Update::Cas:
    return old == operand ? replacement : old;
  case Update::Inc:
    return less ? old + 1 : 0;
  case Update::Dec:
    return old == 0 || old > operand ? operand : old - 1;
  }
  return old;
}

} // namespace

Update takeUpdate(Decoder &d) {
  const auto update =
      d.takeOne({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
  d.require(update.has_value());
  d.ignore({"noftz"});
  return Update(*update);
}

uint64_t updated(Update update, Type type, bool isGlobal, uint64_t old, uint64_t operand,
                 uint64_t replacement) {
  return type.isFloat() && update <= Update::Max
             ? updatedFloat(update, type, old, operand, isGlobal)
             : updatedInteger(update, type, old, operand, replacement);
}

} // namespace kiln::sim
