find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(gemm)
add_subdirectory(layout)
add_subdirectory(selftest)

add_executable(plumb_command main.cpp)
target_link_libraries(plumb_command PRIVATE plumb_gemm_command plumb_calculator plumb_selftest CLI11::CLI11)
target_compile_options(plumb_command PRIVATE -O1) # CLI11 is slow to optimise, and runs once.
set_target_properties(plumb_command PROPERTIES OUTPUT_NAME plumb INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS plumb_command)
