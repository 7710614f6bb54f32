file(GLOB sources CONFIGURE_DEPENDS device/*.cpp math/*.cpp units/*.cpp)
kiln_mlir_library(kiln-codegen compile.cpp host/host.cpp ptx/builder.cpp ptx/vectors.cpp ${sources}
  LINK kiln-backend kiln-passes MLIRLLVMDialect)

add_library(kiln-backend STATIC ptx/backend.cpp)
target_compile_definitions(kiln-backend PRIVATE KILN_LIBDEVICE="${KILN_LIBDEVICE}")
target_link_libraries(kiln-backend PRIVATE kiln-mlir MLIRBuiltinToLLVMIRTranslation
  MLIRLLVMIRTransforms MLIRLLVMToLLVMIRTranslation MLIRNVVMToLLVMIRTranslation MLIRTargetLLVMIRExport)

add_library(kiln-c-source STATIC host/c_source.cpp)
target_link_libraries(kiln-c-source PRIVATE kiln-exported fmt::fmt-header-only)
