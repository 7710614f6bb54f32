kiln_mlir_library(kiln-driver
  library/ahead.cpp library/cache.cpp library/compilation.cpp library/cover.cpp library/cubin.cpp
  library/devices.cpp library/library.cpp library/mlir_signature.cpp library/names.cpp
  library/scalars.cpp library/source.cpp library/survey.cpp
  explain/drawing.cpp explain/explain.cpp explain/forecast.cpp explain/known.cpp
  explain/loops.cpp explain/render.cpp explain/work.cpp
  LINK kiln-codegen kiln-interpreter kiln-runtime kiln-simulator kiln-frontend)

add_subdirectory(bench)

add_library(kiln-tuner STATIC library/check.cpp library/record.cpp library/tuner.cpp)
target_link_libraries(kiln-tuner PUBLIC kiln-bench PRIVATE nlohmann_json::nlohmann_json)

# libkiln.so exports these parts. The rest of the compiler, and LLVM, are hidden inside it.
set(exported kiln-numbers kiln-device kiln-runtime kiln-bench kiln-tuner kiln-driver)
list(TRANSFORM exported REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(kiln SHARED ${objects})
target_link_libraries(kiln PRIVATE ${exported} INTERFACE fmt::fmt-header-only)
# The disk cache tells compilers apart by their build id.
target_link_options(kiln PRIVATE
  LINKER:--exclude-libs=ALL,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:-Bsymbolic-functions,--no-undefined,--as-needed,--build-id)
set_target_properties(kiln PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_executable(kiln-command command/build.cpp command/tune.cpp command/main.cpp
  command/random.cpp command/replay.cpp command/run.cpp command/selection.cpp command/workload.cpp)
target_sources(kiln-command PRIVATE
  command/bench.cpp command/bench_drivers.cpp command/bench_kernel.cpp command/compare.cpp
  command/explain.cpp command/outputs.cpp command/python.cpp)
target_link_libraries(kiln-command PRIVATE kiln-c-source kiln CLI11::CLI11)
set_target_properties(kiln-command PROPERTIES OUTPUT_NAME kiln EXPORT_NAME kiln)
set_source_files_properties(command/main.cpp PROPERTIES
  COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -O0)

add_executable(kiln-embed-statistics embed_statistics.cpp)
target_link_libraries(kiln-embed-statistics PRIVATE kiln-codegen kiln-frontend)
target_precompile_headers(kiln-embed-statistics REUSE_FROM kiln-precompiled)
target_compile_options(kiln-embed-statistics PRIVATE -fPIC)

add_executable(kiln-opt kiln_opt.cpp)
target_link_libraries(kiln-opt PRIVATE kiln-passes MLIROptLib)
target_precompile_headers(kiln-opt REUSE_FROM kiln-precompiled)
target_compile_options(kiln-opt PRIVATE -fPIC)
target_link_options(kiln-opt PRIVATE LINKER:--as-needed)
