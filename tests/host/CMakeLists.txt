# Every test that needs no GPU and no compiler. These link the library's parts, so they can reach plumb::detail.
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(plumb-host-tests ${tests} backend.cpp drawn_calls.cpp)
target_link_libraries(plumb-host-tests PRIVATE plumb plumb_host plumb_rig_tests plumb_rig plumb_calculator
                                               plumb_selftest nlohmann_json::nlohmann_json GTest::gtest_main)
target_compile_definitions(plumb-host-tests PRIVATE PLUMB_COMMAND="$<TARGET_FILE:plumb_command>"
                                                    PLUMB_HOST_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
plumb_precompile_headers(plumb-host-tests)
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

  # It has the real driver's name, so it lies in a folder where no other program looks.
  add_library(plumb_cuda12_driver SHARED cuda12_driver.c)
  set_target_properties(plumb_cuda12_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                       LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/cuda12)
  target_include_directories(plumb_cuda12_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  add_executable(plumb-beside-cuda12-test beside_cuda12.c)
  target_link_libraries(plumb-beside-cuda12-test PRIVATE plumb plumb_cuda12_driver)
  add_test(NAME host.beside_cuda12 COMMAND plumb-beside-cuda12-test)
  set_tests_properties(host.beside_cuda12 PROPERTIES ENVIRONMENT_MODIFICATION
                       LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/cuda12)
endif()
