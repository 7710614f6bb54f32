add_library(kiln-numbers STATIC base/numbers.cpp)
target_link_libraries(kiln-numbers PUBLIC fmt::fmt-header-only)

# What a device builds on.
add_library(kiln-device STATIC base/call.cpp base/device.cpp base/estimate.cpp base/menu.cpp
  base/report.cpp base/tensor.cpp)
target_link_libraries(kiln-device PUBLIC kiln-numbers)

add_subdirectory(simulator)
kiln_share_precompiled(kiln-simulator)

add_library(kiln-runtime STATIC
  base/derivation.cpp base/files.cpp base/formula.cpp base/safetensors.cpp
  call/aliasing.cpp call/binder.cpp call/chain.cpp call/executor.cpp call/facts.cpp
  call/lifetimes.cpp call/module.cpp call/overlap.cpp call/shortcuts.cpp call/specialisation.cpp
  call/transfer.cpp call/winners.cpp
  cuda/api.cpp cuda/exit_check.cpp cuda/gather.cpp cuda/gpu.cpp cuda/graph.cpp cuda/memory.cpp
  cuda/program.cpp
  observation/capture.cpp observation/captured.cpp observation/fetch.cpp observation/log.cpp
  observation/observer.cpp observation/record.cpp observation/settings.cpp
  observation/shared_file.cpp observation/statistics.cpp)
target_link_libraries(kiln-runtime PUBLIC kiln-device kiln-cuda-headers ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json INTERFACE kiln-statistics)
target_include_directories(kiln-runtime SYSTEM PRIVATE ${KILN_NVTX_INCLUDE_DIR})
# No launch waits for these.
set_source_files_properties(base/safetensors.cpp observation/capture.cpp observation/captured.cpp
  observation/record.cpp PROPERTIES COMPILE_OPTIONS -Os)

# The statistics kernels, as data. The compiler is needed to build the runtime, but not to run it.
set(statistics ${CMAKE_CURRENT_BINARY_DIR}/compiled_statistics.cpp)
add_custom_command(OUTPUT ${statistics} DEPENDS kiln-embed-statistics observation/statistics.tile
  COMMAND kiln-embed-statistics statistics.tile ${statistics}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/observation)
add_library(kiln-statistics STATIC ${statistics})

add_subdirectory(c)
