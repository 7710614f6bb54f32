add_library(kiln-bench STATIC
  card.cpp compare.cpp json.cpp markup.cpp present.cpp report.cpp roofline.cpp supervisor.cpp
  timer.cpp)
target_link_libraries(kiln-bench PUBLIC kiln-runtime PRIVATE nlohmann_json::nlohmann_json)
