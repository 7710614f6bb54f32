// The top level of files, names, and the parameters of the kernel that is being compiled.
#include "frontend/elaborate/elaborator.h"

#include "frontend/elaborate/builtins.h"
#include "frontend/elaborate/conversions.h"
#include "frontend/elaborate/memory.h"
#include "frontend/elaborate/suggestions.h"
#include "frontend/padding/paths.h"
#include "frontend/parse/limits.h"

#include <llvm/ADT/StringMap.h>

namespace kiln::frontend {

Elaborator::Visit::Visit(Elaborator &elaborator, Position position)
    : elaborator(elaborator), outer(elaborator.e.position) {
  Emitter &e = elaborator.e;
  if (!e.inPrelude)
    e.position = position;
  e.spend();
  if (++elaborator.depth > limits::inlinedNesting)
    e.error("with its helpers inlined, this nests more than {} levels deep",
            limits::inlinedNesting);
}

Elaborator::Visit::~Visit() {
  elaborator.e.position = outer;
  --elaborator.depth;
}

Elaborator::Elaborator(const Files &files, mlir::MLIRContext &context, StringRef name,
                       Position position)
    : files(files), e(context, files.sources(), name, position) {
  for (const File *next : files.inOrder()) {
    file = next;
    frame = &variables.newFrame(topLevels.lookup(&files.prelude()));
    frame->inPrelude = file == &files.prelude();
    topLevels[file] = frame;
    for (const auto [refused, reason] : file->refusals)
      (*frame)[refused].binding.problem = reason;
    execute(file->body);
  }
  e.stage = Stage::Host;
}

bool Elaborator::isBuiltIn(StringRef name) const {
  return findBuiltin(name) || topLevels.lookup(&files.prelude())->variables.contains(name);
}

const Variable *Elaborator::find(StringRef name) const {
  for (const Frame *scope = frame; scope; scope = scope->parent) {
    if (scope->inPrelude && !frame->inPrelude && name.starts_with("_"))
      break;
    const auto found = scope->variables.find(name);
    if (found != scope->variables.end() &&
        (found->second.binding.value || !found->second.binding.problem.empty()))
      return &found->second;
    if (scope->function && scope->function->locals.contains(name))
      e.error("'{}' is read before '{}' assigns it{}", name, scope->function->name,
              isBuiltIn(name) ? ", which hides the built-in function; rename the variable"
                              : "; give it a value first, or make it a parameter");
  }
  return nullptr;
}

Object Elaborator::lookup(StringRef name) {
  const Variable *variable = find(name);
  if (!variable) {
    const std::optional<Object> builtin = lookupBuiltin(e, name);
    if (!builtin)
      refuseName(name);
    return *builtin;
  }
  const Binding &binding = variable->binding;
  if (!binding.value)
    e.raise(fmt::format("'{}' {}", name, binding.problem), binding.assigned, "it comes from here");
  if (!variable->frame->active && !e.canSee(*binding.value))
    e.raise(fmt::format("this function was made under a run-time condition, and so was the '{}' "
                        "that it reads; make both before the condition",
                        name),
            binding.assigned, "it comes from here");
  if (binding.read)
    *binding.read = true;
  return *binding.value;
}

void Elaborator::refuseName(StringRef name) const {
  std::vector<StringRef> own, builtIn = builtinNames();
  for (const Frame *scope = frame; scope; scope = scope->parent)
    for (const auto &[other, variable] : scope->variables)
      if (variable.binding.value && other != Frame::resultName && !other.starts_with("_"))
        (scope->inPrelude ? builtIn : own).push_back(other);
  e.error("unknown name '{}'{}", name, remedyForName(name, own, builtIn));
}

void Elaborator::assign(StringRef name, Object value) {
  Variable &variable = (*frame)[name];
  if (e.stage == Stage::Program && variable.binding.value && variable.binding.onHost)
    e.raise(fmt::format("a program cannot assign '{}', a variable of the host code; use another "
                        "name, or pass a result on through a tensor",
                        name),
            variable.binding.assigned, "the host code sets it here");
  if (auto *tensor = std::get_if<Tensor>(&value); tensor && tensor->name == "scratch")
    tensor->name = name;
  const bool accumulates = variable.binding.value && variable.binding.accumulates;
  variables.set(variable,
                {.value = accumulates ? accumulate(e, *variable.binding.value, value) : value,
                 .assigned = e.position,
                 .onHost = e.stage != Stage::Program,
                 .accumulates = accumulates});
}

void Elaborator::import(const Statement &statement) {
  const Frame &exporter = *topLevels.lookup(file->imports.at(statement.name));
  for (size_t i = 0; i < statement.operands.size(); i += 2) {
    const Expression &name = statement.operands[i];
    const Visit visit(*this, name.position);
    const auto found = exporter.variables.find(name.name);
    if (found == exporter.variables.end() || !found->second.binding.value)
      e.error("'{}' defines no '{}'{}", statement.name, name.name,
              didYouMean(name.name, llvm::to_vector(llvm::make_first_range(exporter.variables))));
    assign(statement.operands[i + 1].name, *found->second.binding.value);
  }
}

Object Elaborator::objectOf(const Literal &literal) {
  if (const auto *flag = std::get_if<bool>(&literal))
    return Number::boolean(*flag);
  if (const auto *integer = std::get_if<int64_t>(&literal))
    return Number::integer(*integer);
  if (const auto *real = std::get_if<double>(&literal))
    return Number::real(*real);
  if (const auto *type = std::get_if<DType>(&literal))
    return *type;
  return e.save(std::get<std::string>(literal));
}

Value Elaborator::evaluate(const SizeExpr &size, llvm::function_ref<Object(StringRef)> valueOf) {
  e.spend();
  if (const auto *number = std::get_if<int64_t>(&size.head))
    return e.integer(*number);
  if (const auto *name = std::get_if<std::string>(&size.head)) {
    const Object value = valueOf(*name);
    if (!isScalar(value) || isFloat(commonType(e, value)))
      e.error("'{}' is part of a shape or a default, so it must be an integer, but got {}", *name,
              value);
    return castTo(e, value, DType::I64).value;
  }
  const Opcode op = std::get<Opcode>(size.head);
  SmallVector<Value> operands;
  for (const SizeExpr &operand : size.operands)
    operands.push_back(evaluate(operand, valueOf));
  if (op >= Opcode::Eq && op <= Opcode::Ge)
    return castTo(e, Tile{e.compute(op, operands[0], operands[1]), DType::Bool}, DType::I64).value;
  if (op == Opcode::Select)
    operands[0] = toCondition(e, Tile{operands[0], DType::I64});
  return e.compute({op, DType::I64, DType::I64}, operands);
}

Object Elaborator::chosen(const std::string &name) {
  if (!wanted)
    e.error("a kernel can be called only by another kernel");
  if (const auto found = wanted->constants.find(name); found != wanted->constants.end())
    return objectOf(found->second);
  open.push_back(e.save(name));
  return objectOf(wanted->standIn);
}

mlir::OwningOpRef<mlir::ModuleOp> Elaborator::kernel(const Function &function,
                                                     const Instance &instance) {
  wanted = &instance;
  const Signature &signature = files.signatures.at(&function);
  frame = &variables.newFrame(kernels.lookup(&function), &function);
  llvm::StringMap<const Parameter *> scalars;
  for (auto [parameter, formal] : llvm::zip(signature.parameters, function.formals)) {
    const Visit visit(*this, formal.position);
    if (parameter.kind == Parameter::Kind::Scalar)
      scalars[parameter.name] = &parameter;
    if (parameter.kind < Parameter::Kind::Constant)
      continue;
    if (!parameter.isAuto && !instance.constants.contains(parameter.name))
      e.error("'{}' needs a value", parameter.name);
    assign(formal.name, chosen(parameter.name));
  }

  const auto elementOf = [&](const Parameter &parameter) {
    const auto *name = std::get_if<std::string>(&parameter.element);
    return name ? toType(e, lookup(*name), *name) : std::get<DType>(parameter.element);
  };
  // A size or a scalar is declared where it is first needed, which may be in an earlier shape.
  const auto declare = [&](StringRef name) {
    if (!frame->variables.contains(name)) {
      const Parameter *scalar = scalars.lookup(name);
      const DType type = scalar ? elementOf(*scalar) : DType::I64;
      const Value value =
          scalar ? Value(e.create<tile::ScalarOp>(e.typeOf(type), name, isUnsigned(type)))
                 : Value(e.create<tile::SizeOp>(e.typeOf(type), name));
      assign(e.save(name), Tile{value, type});
    }
    return lookup(name);
  };
  for (auto [parameter, formal] : llvm::zip(signature.parameters, function.formals)) {
    const Visit visit(*this, formal.position);
    if (!parameter.isTensor()) {
      declare(formal.name);
    } else if (instance.absent.contains(parameter.name)) {
      assign(formal.name, None());
    } else {
      SmallVector<Value> extents;
      for (const SizeExpr &extent : parameter.shape)
        extents.push_back(evaluate(extent, declare));
      const auto mode = static_cast<tile::Mode>(parameter.kind);
      const Tensor tensor{
          e.create<tile::TensorOp>(e.memoryTypeOf(elementOf(parameter), extents.size()), mode,
                                   formal.name, extents, nullptr),
          formal.name, mode != tile::Mode::In};
      assign(formal.name, tensor);
    }
  }
  for (const std::string &size : signature.sizes)
    if (!frame->variables.contains(size))
      (*frame)[size].binding.problem = "is a size only of tensors that were not given";

  runBody(*frame);
  mlir::OwningOpRef<mlir::ModuleOp> module = e.finish();
  if (!open.empty())
    module->getBody()->front().setAttr("open", mlir::Builder(*module).getStrArrayAttr(open));
  return module;
}

} // namespace kiln::frontend
