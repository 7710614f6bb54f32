add_library(kiln-bench STATIC card.cpp report.cpp timer.cpp)
target_link_libraries(kiln-bench PUBLIC kiln-runtime PRIVATE nlohmann_json::nlohmann_json)
