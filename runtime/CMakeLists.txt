add_library(kiln-numbers STATIC numbers.cpp)
target_link_libraries(kiln-numbers PUBLIC fmt::fmt-header-only)

# What a device builds on.
add_library(kiln-device STATIC call.cpp device.cpp report.cpp tensor.cpp)
target_link_libraries(kiln-device PUBLIC kiln-numbers)
