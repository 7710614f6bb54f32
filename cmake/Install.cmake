# What `cmake --install` and the wheel hold: the command, the C runtime, and the CMake package.
include(CMakePackageConfigHelpers)

set_target_properties(kiln-command PROPERTIES
  INSTALL_RPATH $ORIGIN/../lib BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS kiln DESTINATION lib)
install(TARGETS kiln-command kiln_runtime kiln_simulator EXPORT KilnTargets
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(FILES runtime/c/kiln.h DESTINATION include)
install(FILES LICENSE NOTICE DESTINATION share/doc/kiln)

write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT KilnTargets NAMESPACE Kiln:: DESTINATION lib/cmake/Kiln)
install(FILES cmake/KilnConfig.cmake ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake
  DESTINATION lib/cmake/Kiln)
