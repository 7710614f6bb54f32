add_library(kiln-numbers STATIC numbers.cpp)
target_link_libraries(kiln-numbers PUBLIC fmt::fmt-header-only)
