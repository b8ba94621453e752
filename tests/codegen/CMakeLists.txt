if(NOT PLUMB_CUDA)
  return()
endif()

add_library(plumb_codegen OBJECT accesses.cu)
target_link_libraries(plumb_codegen PRIVATE plumb::toolkit)
plumb_cuda_architectures(plumb_codegen 90a)
plumb_gate_kernels(plumb_codegen)

file(GLOB from_pip ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/nvidia/cu13/bin)
find_program(PLUMB_CUOBJDUMP cuobjdump HINTS ${from_pip} ${CUDAToolkit_BIN_DIR})
add_test(NAME codegen.accesses COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/check-sass.sh ${PLUMB_CUOBJDUMP}
                                       $<TARGET_OBJECTS:plumb_codegen> ${CMAKE_CURRENT_SOURCE_DIR}/accesses.cu)
set_tests_properties(codegen.accesses PROPERTIES SKIP_RETURN_CODE 77)

if("90a" IN_LIST PLUMB_ARCHITECTURES)
  add_test(NAME codegen.sums_overlap
           COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/check-sums-overlap.sh ${PLUMB_CUOBJDUMP}
                   "$<FILTER:$<TARGET_OBJECTS:plumb_portable>,INCLUDE,stream/stream>")
  set_tests_properties(codegen.sums_overlap PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(TARGET plumb-example-attention AND PLUMB_CUOBJDUMP)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME codegen.wgmma_registers
           COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/wgmma_registers.py ${PLUMB_CUOBJDUMP}
                   $<TARGET_OBJECTS:plumb_hopper> $<TARGET_FILE:plumb-example-attention> COMMAND_EXPAND_LISTS)
endif()

add_test(NAME codegen.compile_cost
         COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/compile-cost.sh ${CMAKE_CUDA_COMPILER} -std=c++20 -O3
                 --expt-relaxed-constexpr -I${PROJECT_SOURCE_DIR}/include -gencode=arch=compute_90a,code=sm_90a
                 -c ${CMAKE_CURRENT_SOURCE_DIR}/one_gemm.cu -o one_gemm.o)
set_tests_properties(codegen.compile_cost PROPERTIES RUN_SERIAL ON SKIP_RETURN_CODE 77) # A busy neighbour inflates CPU time too.
