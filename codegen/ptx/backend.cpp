#include "codegen/ptx/backend.h"

#include <fmt/format.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <mlir/Dialect/LLVMIR/Transforms/Passes.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "kilnLibdeviceBegin: .incbin \"" KILN_LIBDEVICE "\"\n"
    "kilnLibdeviceEnd:\n"
    ".popsection");
// NOLINTNEXTLINE(modernize-avoid-c-arrays): the assembler defines them.
extern "C" [[gnu::visibility("hidden")]] const char kilnLibdeviceBegin[], kilnLibdeviceEnd[];

namespace kiln::codegen {
namespace {

/// The code is straight-line arithmetic in loops that are already scheduled, and ptxas optimises
/// it again. What it needs of LLVM is to fold and to share. Hoisting is left to ptxas, which
/// knows when there are no registers to keep the results in.
constexpr llvm::StringLiteral optimizations =
    "nvvm-reflect,cgscc(inline),globaldce,"
    "function(nvvm-intr-range,sroa,sccp,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "early-cse,adce)";

std::unique_ptr<llvm::TargetMachine> machineFor(const Card &card) {
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target *const nvptx = [&] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string unused;
    return llvm::TargetRegistry::lookupTarget(triple, unused);
  }();
  // Families came with PTX 8.8.
  const char *version = card.architecture.ends_with('f') ? "+ptx88" : "+ptx86";
  return std::unique_ptr<llvm::TargetMachine>(
      nvptx->createTargetMachine(triple, card.architecture, version, {}, std::nullopt, std::nullopt,
                                 llvm::CodeGenOptLevel::Default));
}

/// Whether a kernel is so long that the time to compile it matters more than tidy PTX.
bool isLong(const llvm::Function &function) { return function.getInstructionCount() > 1 << 15; }

bool sharesOutRegisters(const llvm::Function &function) {
  return llvm::any_of(llvm::instructions(function), [](const llvm::Instruction &instruction) {
    const auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    return call && call->isInlineAsm() &&
           llvm::cast<llvm::InlineAsm>(call->getCalledOperand())
               ->getAsmString()
               .contains("setmaxnreg");
  });
}

/// Instruction selection takes more than linear time in a block's length. The pieces fall through
/// to one another, so that ptxas sees one block again.
void cutBlocks(llvm::Function &function) {
  constexpr int most = 1024;
  for (llvm::BasicBlock *block : llvm::to_vector(llvm::make_pointer_range(function))) {
    llvm::SmallVector<llvm::Instruction *> starts;
    for (auto [number, instruction] :
         llvm::enumerate(llvm::make_range(block->getFirstNonPHIOrDbgOrAlloca(), block->end())))
      if (number % most == most - 1)
        starts.push_back(&instruction);
    for (llvm::Instruction *start : llvm::reverse(starts))
      block->splitBasicBlock(start);
  }
}

/// LLVM's code generator, less the passes whose time grows with the square of the code's length.
/// Most of them only move instructions or drop copies, as ptxas will too, and short kernels keep
/// those.
class Emission : public llvm::legacy::PassManager {
public:
  explicit Emission(const llvm::Module &module) {
    // This would hoist what two roles both compute to before they part, where it has to fit the
    // registers of the smaller.
    if (llvm::any_of(module, sharesOutRegisters))
      skipped.push_back("machine-cse");
    if (llvm::any_of(module, isLong))
      skipped.append({"canon-freeze", "loop-reduce", "codegenprepare", "machine-sink",
                      "peephole-opt", "register-coalescer"});
  }

  void add(llvm::Pass *pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    const llvm::PassInfo *info = llvm::Pass::lookupPassInfo(pass->getPassID());
    if (!info || !llvm::is_contained(skipped, info->getPassArgument()))
      PassManager::add(owned.release());
  }

private:
  llvm::SmallVector<llvm::StringRef> skipped = {"slsr"};
};

void linkLibdevice(llvm::Module &module) {
  if (llvm::none_of(module,
                    [](const llvm::Function &f) { return f.getName().starts_with("__nv_"); }))
    return;
  const llvm::StringRef bitcode(kilnLibdeviceBegin, kilnLibdeviceEnd - kilnLibdeviceBegin);
  std::unique_ptr<llvm::Module> library =
      llvm::cantFail(llvm::getLazyBitcodeModule({bitcode, "libdevice"}, module.getContext()));
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded);
  for (llvm::Function &function : module) {
    if (function.isDeclaration() || function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      continue;
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.removeFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
}

/// Barriers and shuffles must not be copied into branches that a warp's lanes take apart.
void markConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction); call && call->isInlineAsm()) {
        call->setDoesNotThrow();
        if (llvm::cast<llvm::InlineAsm>(call->getCalledOperand())->hasSideEffects()) {
          call->setConvergent();
          function.setConvergent();
        } else {
          call->setDoesNotAccessMemory();
          call->addFnAttr(llvm::Attribute::WillReturn);
        }
      }
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, optimizations));
  passes.run(module, modules);
}

/// LLVM writes a quote in a `.file` path as `\"`, where ptxas ends the string. So each escape by a
/// letter or a mark is rewritten in octal, as those of all other bytes are.
std::string withOctalEscapes(llvm::StringRef ptx) {
  constexpr llvm::StringLiteral marks = "\"\\bfnrt", meanings = "\"\\\b\f\n\r\t";
  std::string text;
  for (size_t at = 0; (at = ptx.find('\\')) != llvm::StringRef::npos;) {
    const size_t mark = marks.find(ptx[at + 1]);
    text += ptx.take_front(at + 1);
    text += mark == llvm::StringRef::npos ? std::string(1, ptx[at + 1])
                                          : fmt::format("{:03o}", int{meanings[mark]});
    ptx = ptx.drop_front(at + 2);
  }
  return text += ptx;
}

} // namespace

void registerBackend(mlir::DialectRegistry &registry) {
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  mlir::registerNVVMDialectTranslation(registry);
}

mlir::FailureOr<std::string> translateToPtx(mlir::ModuleOp module, const Card &card) {
  mlir::PassManager lines(module.getContext());
  lines.enableVerifier(false);
  lines.addPass(mlir::LLVM::createDIScopeForLLVMFuncOpPass(
      {mlir::LLVM::DIEmissionKind::DebugDirectivesOnly}));
  if (mlir::failed(lines.run(module)))
    return mlir::failure();
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  const std::unique_ptr<llvm::Module> code = mlir::translateModuleToLLVMIR(module, context);
  if (!code)
    return mlir::failure();

  const std::unique_ptr<llvm::TargetMachine> machine = machineFor(card);
  code->setTargetTriple(machine->getTargetTriple());
  code->setDataLayout(machine->createDataLayout());
  markConvergent(*code);
  linkLibdevice(*code);
  optimize(*code, *machine);

  llvm::SmallString<0> ptx;
  llvm::raw_svector_ostream stream(ptx);
  Emission emission(*code);
  llvm::for_each(llvm::make_filter_range(*code, isLong), cutBlocks);
  machine->addPassesToEmitFile(emission, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  emission.run(*code);
  return withOctalEscapes(ptx);
}

} // namespace kiln::codegen
