add_executable(kiln-fuzz
  main.cpp arguments.cpp shrink.cpp trial.cpp
  accesses.cpp boxes.cpp control.cpp draft.cpp elementwise.cpp expressions.cpp generate.cpp
  loops.cpp pipelines.cpp range.cpp streams.cpp tiles.cpp)
target_link_libraries(kiln-fuzz PRIVATE kiln CLI11::CLI11)
# Its time goes to the devices, and optimising it would only slow the build.
target_compile_options(kiln-fuzz PRIVATE -O0)
