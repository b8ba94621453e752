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
file(GLOB core_sources CONFIGURE_DEPENDS ir/*.cpp read/*.cpp analysis/*.cpp rules/*.cpp)
add_library(plumb_check_core STATIC ${core_sources})
target_include_directories(plumb_check_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(plumb_check_core PUBLIC cxx_std_20)
get_target_property(fmt_headers fmt::fmt-header-only INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(plumb_check_core SYSTEM PUBLIC ${fmt_headers})
target_compile_options(plumb_check_core PRIVATE $<$<CONFIG:Release>:-O2>)

file(GLOB command_sources CONFIGURE_DEPENDS input/*.cpp report/*.cpp cli/*.cpp)
add_executable(plumb-check ${command_sources})
set_target_properties(plumb-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
target_include_directories(plumb-check SYSTEM PRIVATE ${PLUMB_TOML_INCLUDE_DIR})
target_compile_definitions(plumb-check PRIVATE PLUMB_CHECK_VERSION="${PROJECT_VERSION}")
target_link_libraries(plumb-check PRIVATE plumb_check_core CLI11::CLI11 LibArchive::LibArchive
                                          nlohmann_json::nlohmann_json Threads::Threads)
# No time goes into these files, and optimising their libraries would double the build.
target_compile_options(plumb-check PRIVATE -O0)

if(NOT SKBUILD)
  install(TARGETS plumb-check)
endif()
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND PLUMB_BUILD_TESTS)
  enable_testing()
  add_subdirectory(../tests/check tests)
endif()
