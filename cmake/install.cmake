# `cmake --install`. The result needs nothing of the checkout or the build, and can be moved.

include(CMakePackageConfigHelpers)

set(own "${CMAKE_INSTALL_LIBDIR}/shardwright")
set(package "${CMAKE_INSTALL_LIBDIR}/cmake/Shardwright")
get_property(targets GLOBAL PROPERTY shardwright_targets)
list(REMOVE_ITEM targets shardwright_tools)
install(TARGETS ${targets} EXPORT Shardwright ARCHIVE DESTINATION "${own}")
install(EXPORT Shardwright NAMESPACE Shardwright:: FILE targets.cmake DESTINATION "${package}")
install(DIRECTORY include/shardwright TYPE INCLUDE)
install(DIRECTORY configs/ DESTINATION "${CMAKE_INSTALL_DATADIR}/shardwright")

file(CONFIGURE OUTPUT ShardwrightConfig.cmake CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(TBB)
include("${CMAKE_CURRENT_LIST_DIR}/targets.cmake")
]] @ONLY)
write_basic_package_version_file(ShardwrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/ShardwrightConfig.cmake" "${PROJECT_BINARY_DIR}/ShardwrightConfigVersion.cmake"
        DESTINATION "${package}")

if(SHARDWRIGHT_RUNTIME)
  # A program that links these Arrow libraries has their folder on its loader's path, and so finds the plugin too.
  install(FILES ${arrow_libraries} "${SHARDWRIGHT_PJRT_DIR}/xla_cpu_pjrt.so" DESTINATION "${own}")
endif()
if(TARGET shardwright_cli)
  file(RELATIVE_PATH from_command "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/shardwright")
  set_target_properties(shardwright_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${from_command}")
  install(TARGETS shardwright_cli)
endif()
