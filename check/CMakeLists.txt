# plumb-check needs no CUDA and nothing else of Plumb's, so this folder also configures on its own.
cmake_minimum_required(VERSION 3.25)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(plumb-check VERSION 0.1.0 LANGUAGES CXX)
  option(PLUMB_BUILD_TESTS "Build the tests" OFF)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
endif()

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_path(PLUMB_TOML_INCLUDE_DIR toml++/toml.h REQUIRED)

# From text to findings, with no files or processes: all that the fuzzers need.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ir/*.cpp read/*.cpp analysis/*.cpp rules/*.cpp)
add_library(plumb_check_core OBJECT ${core_sources})
target_include_directories(plumb_check_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(plumb_check_core PUBLIC cxx_std_20)
target_link_libraries(plumb_check_core PUBLIC fmt::fmt)
target_compile_options(plumb_check_core PRIVATE $<$<CONFIG:Release>:-O2>)

# Optimising these files' libraries would double the build. They are linked last, so that the standard library's
# templates come from optimised objects.
set(format_sources cli/config.cpp cli/options.cpp report/json.cpp)
add_library(plumb_check_formats OBJECT ${format_sources})
target_include_directories(plumb_check_formats SYSTEM PRIVATE ${PLUMB_TOML_INCLUDE_DIR})
target_compile_definitions(plumb_check_formats PRIVATE PLUMB_CHECK_VERSION="${PROJECT_VERSION}")
target_compile_options(plumb_check_formats PRIVATE -O0)
target_link_libraries(plumb_check_formats PRIVATE plumb_check_core CLI11::CLI11 nlohmann_json::nlohmann_json)

file(GLOB command_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS input/*.cpp report/*.cpp cli/*.cpp)
list(REMOVE_ITEM command_sources ${format_sources})
add_executable(plumb-check ${command_sources})
set_target_properties(plumb-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
target_compile_options(plumb-check PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(plumb-check PRIVATE plumb_check_core plumb_check_formats LibArchive::LibArchive Threads::Threads)

if(NOT SKBUILD)
  install(TARGETS plumb-check)
endif()
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND PLUMB_BUILD_TESTS)
  enable_testing()
  add_subdirectory(../tests/check tests)
endif()
