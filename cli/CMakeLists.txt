find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(gemm)
add_subdirectory(layout)
add_subdirectory(selftest)

add_library(plumb_main OBJECT main.cpp)
target_link_libraries(plumb_main PRIVATE plumb_gemm_command plumb_calculator plumb_selftest CLI11::CLI11)
target_compile_options(plumb_main PRIVATE -O1) # CLI11 is slow to optimise, and runs once.

add_executable(plumb_command)
target_link_libraries(plumb_command PRIVATE plumb_main)
set_target_properties(plumb_command PROPERTIES OUTPUT_NAME plumb INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
if(NOT SKBUILD)
  install(TARGETS plumb_command)
endif()

# The same command on the simulator. Naming the archives, not their targets, leaves out the real library and runtime.
if(TARGET plumb_simulated)
  add_executable(plumb-sim $<TARGET_OBJECTS:plumb_main>)
  target_link_libraries(plumb-sim PRIVATE $<TARGET_FILE:plumb_selftest> $<TARGET_FILE:plumb_gemm_command> plumb_calculator
                                          plumb_host plumb_simulated)
  add_dependencies(plumb-sim plumb_selftest)
endif()
