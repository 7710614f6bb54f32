add_library(kiln-numbers STATIC numbers.cpp)
target_link_libraries(kiln-numbers PUBLIC fmt::fmt-header-only)

# What a device builds on.
add_library(kiln-device STATIC call.cpp device.cpp report.cpp tensor.cpp)
target_link_libraries(kiln-device PUBLIC kiln-numbers)

add_subdirectory(simulator)

add_library(kiln-runtime STATIC
  aliasing.cpp binder.cpp executor.cpp facts.cpp files.cpp formula.cpp module.cpp overlap.cpp
  safetensors.cpp winners.cpp cuda/api.cpp cuda/gather.cpp cuda/gpu.cpp cuda/program.cpp)
target_link_libraries(kiln-runtime PUBLIC kiln-device kiln-cuda-headers ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json)
