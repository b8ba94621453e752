find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(plumb_check_tests ${test_sources})
target_link_libraries(plumb_check_tests PRIVATE plumb_check_core GTest::gtest_main nlohmann_json::nlohmann_json)
target_compile_options(plumb_check_tests PRIVATE -O0)
target_compile_definitions(plumb_check_tests PRIVATE PLUMB_CHECK_TESTS="${CMAKE_CURRENT_SOURCE_DIR}"
                           PLUMB_CHECK_COMMAND="'$<TARGET_FILE:plumb-check>'" PLUMB_CMAKE="${CMAKE_COMMAND}")
add_dependencies(plumb_check_tests plumb-check)
gtest_discover_tests(plumb_check_tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST)

# With clang and -DCMAKE_CXX_FLAGS=-fsanitize=fuzzer-no-link,address,undefined these are libFuzzer programs.
foreach(reader ptx sass)
  add_executable(plumb_fuzz_${reader} EXCLUDE_FROM_ALL fuzz/main.cpp)
  target_compile_definitions(plumb_fuzz_${reader} PRIVATE PLUMB_FUZZ_TARGET=fuzz_${reader})
  target_link_libraries(plumb_fuzz_${reader} PRIVATE plumb_check_core)
  target_link_options(plumb_fuzz_${reader} PRIVATE -fsanitize=fuzzer)
endforeach()

# Everything that Plumb ships must pass, with no facts and no allowances.
if(PLUMB_CUDA)
  get_property(examples DIRECTORY ${PROJECT_SOURCE_DIR}/examples PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target plumb ${examples})
    get_target_property(type ${target} TYPE)
    if(type MATCHES "EXECUTABLE|SHARED_LIBRARY" AND NOT target MATCHES "-sim$")
      add_test(NAME check.shipped.${target} COMMAND plumb-check --all --contracts $<TARGET_FILE:${target}>)
    endif()
  endforeach()
  # Any of the library's kernels may be launched with PDL, which older GPUs lack.
  add_test(NAME check.shipped.under_pdl COMMAND plumb-check --pdl * --arch sm_90,sm_100,sm_120 $<TARGET_FILE:plumb>)
  # The host promises multiples only, so a contract with a remainder shows a load that is out of place.
  set_tests_properties(check.shipped.plumb PROPERTIES FAIL_REGULAR_EXPRESSION "[0-9]+ more than a multiple of")
endif()
