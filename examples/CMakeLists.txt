if(NOT PLUMB_CUDA)
  return()
endif()

# plumb_add_checked_program(<test> <sources> ARCHITECTURES <architecture>... [OPTIONS <nvcc option>...])
# A program that checks itself, and tests that run it plainly, under compute-sanitizer and, unless it has options, in
# the simulator. a.b builds plumb-a-b.
function(plumb_add_checked_program test sources)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "ARCHITECTURES;OPTIONS")
  string(REGEX REPLACE "[._]" "-" target plumb-${test})
  add_executable(${target} ${sources})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${target} PRIVATE plumb::toolkit)
  # The host code only checks.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O1;${arg_OPTIONS}>")
  plumb_cuda_architectures(${target} ${arg_ARCHITECTURES})

  add_test(NAME ${test} COMMAND ${target})
  add_test(NAME ${test}.memcheck COMMAND sh ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/memcheck.sh $<TARGET_FILE:${target}>)
  set_tests_properties(${test} ${test}.memcheck PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu TIMEOUT 300
                       ENVIRONMENT_MODIFICATION PATH=path_list_append:${CUDAToolkit_BIN_DIR})
  if(NOT TARGET plumb_sim OR arg_OPTIONS)
    return()
  endif()

  plumb_keep_ptx(${target})
  add_executable(${target}-sim $<TARGET_OBJECTS:${target}>)
  target_link_libraries(${target}-sim PRIVATE plumb::sim)
  set_target_properties(${target}-sim PROPERTIES LINKER_LANGUAGE CXX CUDA_RUNTIME_LIBRARY None)
  foreach(architecture IN LISTS arg_ARCHITECTURES)
    plumb_add_simulated_test(${test} sm_${architecture} COMMAND ${target}-sim)
  endforeach()
endfunction()

# PTX for sm_80 runs on every later GPU.
plumb_add_checked_program(example.copy copy.cu ARCHITECTURES 80 90a)
plumb_add_checked_program(example.transpose transpose.cu ARCHITECTURES 80 90a)
plumb_add_checked_program(example.pdl pdl.cu ARCHITECTURES 80 90a)
plumb_add_checked_program(example.dump dump.cu ARCHITECTURES 80 90a)
plumb_add_checked_program(example.hopper_gemm hopper_gemm.cu ARCHITECTURES 90a)
plumb_add_checked_program(example.blackwell_gemm blackwell_gemm.cu ARCHITECTURES 100f)
plumb_add_checked_program(example.custom_epilogue custom_epilogue.cu ARCHITECTURES 90a)
plumb_add_checked_program(example.rewrite_map rewrite_map.cu ARCHITECTURES 90a)
plumb_add_checked_program(example.grouped grouped.cu ARCHITECTURES 80 90a)
target_link_libraries(plumb-example-grouped PRIVATE plumb)
if(TARGET plumb_sim)
  target_sources(plumb-example-grouped-sim PRIVATE ${PLUMB_LIBRARY_OBJECTS})
  target_link_libraries(plumb-example-grouped-sim PRIVATE plumb_host ${CMAKE_DL_LIBS})
  if(NOT 80 IN_LIST PLUMB_ARCHITECTURES)
    set_tests_properties(simulated.sm_80.example.grouped PROPERTIES DISABLED ON)
  endif()
endif()
plumb_gate_kernels(plumb-example-hopper-gemm)
plumb_gate_kernels(plumb-example-blackwell-gemm)
plumb_gate_kernels(plumb-example-custom-epilogue)

if(TARGET plumb_python)
  find_package(tvm_ffi CONFIG REQUIRED)
  plumb_add_checked_program(example.attention "attention.cu;../tests/gpu/attention.cpp" ARCHITECTURES 90a)
  target_link_libraries(plumb-example-attention PRIVATE tvm_ffi::header tvm_ffi::shared CUDA::toolkit)
  plumb_gate_kernels(plumb-example-attention)
  if(TARGET plumb_sim)
    target_link_libraries(plumb-example-attention-sim PRIVATE tvm_ffi::shared)
  endif()
endif()

if(NOT PLUMB_BUILD_VARIANTS)
  return()
endif()

plumb_add_checked_program(example.dump.unoptimised dump.cu ARCHITECTURES 80 OPTIONS -Xcicc=-O0 -Xptxas=-O0)
plumb_add_checked_program(example.dump.debug dump.cu ARCHITECTURES 80 OPTIONS -G)
plumb_add_checked_program(example.rewrite_map.debug rewrite_map.cu ARCHITECTURES 90a OPTIONS -G)

# The other architectures that the portable examples name.
foreach(example copy dump transpose pdl)
  add_test(NAME example.${example}.architectures
           COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 --expt-relaxed-constexpr -Werror=all-warnings
                   -I${PROJECT_SOURCE_DIR}/include -gencode=arch=compute_89,code=sm_89
                   -gencode=arch=compute_100a,code=sm_100a -gencode=arch=compute_120a,code=sm_120a
                   -fatbin -o ${example}.fatbin ${CMAKE_CURRENT_SOURCE_DIR}/${example}.cu)
endforeach()
