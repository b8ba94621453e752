add_library(plumb_gpu_rig OBJECT backend.cu cuda.cpp hog.cu main.cpp)
target_link_libraries(plumb_gpu_rig PUBLIC plumb_rig CUDA::cudart_static)
# PTX serves the other GPUs: the oldest for those without PDL, and sm_90's for those with it.
plumb_cuda_architectures(plumb_gpu_rig 80)
target_compile_options(plumb_gpu_rig PRIVATE
                       "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90,code=[sm_90,compute_90]>")

function(add_gpu_test name program)
  add_test(NAME ${name} COMMAND ${program})
  set_tests_properties(${name} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu ENVIRONMENT "${ARGN}")
endfunction()

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
list(FILTER tests EXCLUDE REGEX "/(mutant|rows)_test.cpp$")
add_executable(plumb-gpu-tests ${tests})
target_link_libraries(plumb-gpu-tests PRIVATE plumb plumb_gpu_rig plumb_rig_tests)
plumb_precompile_headers(plumb-gpu-tests)
add_gpu_test(gpu.suite plumb-gpu-tests)
add_gpu_test(gpu.suite.portable plumb-gpu-tests PLUMB_FORCE_PORTABLE=1)

add_executable(plumb-gpu-row-tests rows_test.cpp)
target_link_libraries(plumb-gpu-row-tests PRIVATE plumb_gpu_rig plumb_rig plumb_internal)
add_gpu_test(gpu.every_kernel plumb-gpu-row-tests)
add_gpu_test(gpu.every_kernel.sm120 plumb-gpu-row-tests PLUMB_EMULATE_SM120=1)

add_test(NAME gpu.memcheck COMMAND sh ${PROJECT_SOURCE_DIR}/examples/memcheck.sh $<TARGET_FILE:plumb-gpu-tests>
                                   --gtest_filter=Sanitize*)
set_tests_properties(gpu.memcheck PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu
                     ENVIRONMENT_MODIFICATION PATH=path_list_append:${CUDAToolkit_BIN_DIR})

plumb_add_checked_program(toolkit.copy toolkit_copy.cu ARCHITECTURES 80 90a)
plumb_add_checked_program(toolkit.hopper toolkit_hopper.cu ARCHITECTURES 90a)
plumb_add_checked_program(toolkit.rows toolkit_rows.cu ARCHITECTURES 80)
plumb_add_checked_program(toolkit.threads toolkit_threads.cu ARCHITECTURES 80 90a)

if(NOT PLUMB_BUILD_VARIANTS)
  return()
endif()

# The mutant is one file of kernels, compiled against a copy of the header from which the wait has been cut. The linker
# takes it in place of the library's own.
set(header plumb/ptx/grid_dependency.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/${header})
file(READ ${PROJECT_SOURCE_DIR}/include/${header} original)
string(REPLACE "griddepcontrol.wait;" "" mutated "${original}")
if(mutated STREQUAL original)
  message(FATAL_ERROR "${header} has no griddepcontrol.wait for the mutant to lose")
endif()
file(CONFIGURE OUTPUT mutant/${header} CONTENT "@mutated@" @ONLY)

add_executable(plumb-gpu-mutant-tests mutant_test.cpp ${PROJECT_SOURCE_DIR}/src/kernels/gemm/sm90/plain_short.cu)
target_include_directories(plumb-gpu-mutant-tests BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/mutant)
target_link_libraries(plumb-gpu-mutant-tests PRIVATE plumb_gpu_rig plumb_rig plumb_internal)
plumb_cuda_architectures(plumb-gpu-mutant-tests 90a)
add_gpu_test(gpu.late_catches_a_missing_wait plumb-gpu-mutant-tests PLUMB_FORCE_PORTABLE=0)

# Likewise the grouped Hopper kernels with -G, which spill and serialise their wgmmas, and must be right all the same.
add_executable(plumb-gpu-debug-tests grouped_sanitize_test.cpp ${PROJECT_SOURCE_DIR}/src/kernels/gemm/sm90/grouped.cu
                                     ${PROJECT_SOURCE_DIR}/src/kernels/groups/setup_sm90.cu)
target_compile_options(plumb-gpu-debug-tests PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-G>)
target_link_libraries(plumb-gpu-debug-tests PRIVATE plumb_gpu_rig plumb_rig plumb_internal)
plumb_cuda_architectures(plumb-gpu-debug-tests 90a)
add_gpu_test(gpu.grouped_with_device_debug plumb-gpu-debug-tests PLUMB_FORCE_PORTABLE=0)
