kiln_unit_test(simulator-test
  copies_test.cpp hopper_test.cpp instructions_test.cpp matrix_test.cpp memory_test.cpp
  overlap_test.cpp
  LINK kiln-simulator)
