# The quantised kernels that are built on mma.sync, in what the tests of whole products cannot reach.
add_executable(plumb-mma-tests fragments_test.cpp)
target_link_libraries(plumb-mma-tests PRIVATE plumb_sources GTest::gtest_main)
add_test(NAME mma.fragments COMMAND plumb-mma-tests)
if(NOT PLUMB_CUDA)
  return()
endif()

add_test(NAME mma.sm120_sass COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/sm120-sass.sh ${PLUMB_CUOBJDUMP}
                                     $<TARGET_OBJECTS:plumb_sm120>)
set_tests_properties(mma.sm120_sass PROPERTIES SKIP_RETURN_CODE 77)
add_test(NAME mma.sm120_same_source COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/same-source.sh ${PROJECT_SOURCE_DIR}
                                            ${CMAKE_CUDA_COMPILER})

plumb_add_checked_program(mma.instruction instruction.cu ARCHITECTURES 90a 120f)
target_link_libraries(plumb-mma-instruction PRIVATE plumb_sources)

add_gpu_test(gpu.sm120_emulated plumb-gpu-tests PLUMB_EMULATE_SM120=1 GTEST_FILTER=*Fp4*:*Fp8*:*Mxfp8*:*Grouped*:*Gate*)
add_test(NAME gpu.sm120_emulated.memcheck COMMAND sh ${PROJECT_SOURCE_DIR}/examples/memcheck.sh
                                                  $<TARGET_FILE:plumb-gpu-tests> --gtest_filter=SanitizeScaled.*:SanitizeGroup*)
set_tests_properties(gpu.sm120_emulated.memcheck PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu
                     ENVIRONMENT PLUMB_EMULATE_SM120=1
                     ENVIRONMENT_MODIFICATION PATH=path_list_append:${CUDAToolkit_BIN_DIR})

if(NOT PLUMB_BUILD_VARIANTS)
  return()
endif()

# The library, but with its portable FP8 kernel as sm_80 runs it. The linker takes this PTX in place of the library's
# own code, and preloading the result runs the kernel on any GPU.
add_library(plumb_sm80_fp8 SHARED ${PROJECT_SOURCE_DIR}/src/kernels/gemm/sm80/fp8.cu)
target_link_libraries(plumb_sm80_fp8 PRIVATE plumb_api plumb_internal)
target_compile_options(plumb_sm80_fp8 PRIVATE -gencode=arch=compute_80,code=compute_80)
target_link_options(plumb_sm80_fp8 PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map
                                           LINKER:--no-undefined)
set_target_properties(plumb_sm80_fp8 PROPERTIES CUDA_ARCHITECTURES OFF)
add_gpu_test(gpu.fp8_as_on_sm80 plumb-gpu-tests PLUMB_FORCE_PORTABLE=1 LD_PRELOAD=$<TARGET_FILE:plumb_sm80_fp8>
             GTEST_FILTER=*Fp8*)
