# Installs the library, its headers, the commands and the package files that find_package(plumb) reads.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/plumb)
set_target_properties(plumb_toolkit PROPERTIES EXPORT_NAME toolkit)
install(TARGETS plumb plumb_toolkit EXPORT plumb-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/plumb TYPE INCLUDE)
if(TARGET plumb_sim)
  install(TARGETS plumb_sim EXPORT plumb-targets)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/sim/include/plumb TYPE INCLUDE)
endif()
install(EXPORT plumb-targets NAMESPACE plumb:: DESTINATION ${package_dir})

write_basic_package_version_file(${PROJECT_BINARY_DIR}/plumb-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/plumb-config.cmake ${CMAKE_CURRENT_LIST_DIR}/PlumbCuda20.cmake
              ${PROJECT_BINARY_DIR}/plumb-config-version.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_LIST_DIR}/PlumbCheck.cmake DESTINATION ${package_dir} OPTIONAL)
