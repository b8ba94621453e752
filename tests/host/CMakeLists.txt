# Every test that needs no GPU and no compiler. These link the library's parts, so they can reach plumb::detail.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(plumb-host-tests ${tests} backend.cpp)
target_link_libraries(plumb-host-tests PRIVATE plumb plumb_host plumb_rig_tests plumb_rig plumb_calculator
                                               plumb_selftest nlohmann_json::nlohmann_json GTest::gtest_main)
target_compile_definitions(plumb-host-tests PRIVATE PLUMB_COMMAND="$<TARGET_FILE:plumb_command>")
add_dependencies(plumb-host-tests plumb_command)
gtest_discover_tests(plumb-host-tests TEST_PREFIX host. DISCOVERY_MODE PRE_TEST)

add_executable(plumb-c-test plain_c.c)
set_target_properties(plumb-c-test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(plumb-c-test PRIVATE -pedantic-errors)
target_link_libraries(plumb-c-test PRIVATE plumb)
add_test(NAME host.plain_c COMMAND plumb-c-test)

if(PLUMB_CUDA)
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
  target_include_directories(plumb-host-tests SYSTEM PRIVATE ${cccl} ${CUDAToolkit_INCLUDE_DIRS})
endif()
