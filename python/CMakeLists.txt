# Assembles the package `plumb` in <build>/python, a folder that works wherever it is copied, or in a wheel.
find_package(Python 3.10 COMPONENTS Interpreter)
find_package(tvm_ffi CONFIG QUIET HINTS ${Python_SITEARCH}/tvm_ffi)
if(NOT tvm_ffi_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs apache-tvm-ffi at build time.")
  endif()
  message(STATUS "Plumb: leaving out the Python package, since '${Python_EXECUTABLE}' lacks apache-tvm-ffi")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/plumb)

# A wheel may pack the library and the commands of the folder PLUMB_PREBUILT, since they take minutes to compile.
set(library plumb)
if(SKBUILD AND PLUMB_PREBUILT)
  set(library plumb_prebuilt)
  add_library(plumb_prebuilt SHARED IMPORTED)
  set_target_properties(plumb_prebuilt PROPERTIES IMPORTED_LOCATION ${PLUMB_PREBUILT}/libplumb.so
                                                  INTERFACE_INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/include)
endif()

file(GLOB shim_sources CONFIGURE_DEPENDS shim/*.cpp)
# The test of overlap is not part of the C interface, so the shim compiles it for itself.
file(GLOB overlap_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/api/overlap*.cpp)
add_library(plumb_ffi MODULE ${shim_sources} ${overlap_sources})
target_compile_options(plumb_ffi PRIVATE ${PLUMB_QUICK_STRUCTS})
target_include_directories(plumb_ffi PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(plumb_ffi PRIVATE ${library} tvm_ffi::header ${CMAKE_DL_LIBS})
# libplumb lies beside the shim. libtvm_ffi is not linked, as a manylinux wheel may name no library outside itself:
# importing tvm_ffi makes its symbols global.
set_target_properties(plumb_ffi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} CXX_VISIBILITY_PRESET hidden
                                           INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)

add_custom_target(
  plumb_python ALL
  COMMAND ${CMAKE_COMMAND} -DSOURCES=${CMAKE_CURRENT_SOURCE_DIR}/plumb -DPACKAGE=${package} -P
          ${CMAKE_CURRENT_SOURCE_DIR}/copy_sources.cmake
  COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:plumb> ${package}/$<TARGET_SONAME_FILE_NAME:plumb>
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/include ${package}/include
  COMMENT "Assembling the Python package"
  VERBATIM)
add_dependencies(plumb_python plumb_ffi)

if(SKBUILD)
  install(TARGETS plumb_ffi LIBRARY DESTINATION plumb)
  install(PROGRAMS $<TARGET_FILE:${library}> DESTINATION plumb RENAME $<TARGET_SONAME_FILE_NAME:plumb>)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION plumb)
  if(PLUMB_PREBUILT)
    install(PROGRAMS ${PLUMB_PREBUILT}/plumb ${PLUMB_PREBUILT}/plumb-check DESTINATION plumb/bin)
  elseif(PLUMB_BUILD_COMMANDS)
    add_dependencies(plumb_ffi plumb_command plumb-check)
    set_target_properties(plumb_command PROPERTIES INSTALL_RPATH $ORIGIN/..)
    install(TARGETS plumb_command plumb-check DESTINATION plumb/bin)
  endif()
endif()
