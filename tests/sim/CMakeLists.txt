# Tests that run kernels in the simulator. They have the label `simulated`.

# The simulator's own reports. This program is built as the manual tells a kernel's author to.
add_executable(plumb-sim-hazard-tests hazards_test.cpp hopper_hazards.cu blackwell_hazards.cu)
target_link_libraries(plumb-sim-hazard-tests PRIVATE plumb::toolkit plumb::sim GTest::gtest_main)
set_target_properties(plumb-sim-hazard-tests PROPERTIES CUDA_RUNTIME_LIBRARY None CUDA_ARCHITECTURES OFF)
set_source_files_properties(hopper_hazards.cu PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=compute_90a)
set_source_files_properties(blackwell_hazards.cu PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_100f,code=compute_100f)
foreach(gpu sm_90a sm_100)
  plumb_add_simulated_test(hazards ${gpu} COMMAND plumb-sim-hazard-tests)
endforeach()

add_library(plumb_bits_tests OBJECT bits_test.cpp instruction.cpp products.cpp)
target_link_libraries(plumb_bits_tests PUBLIC plumb_rig)
target_include_directories(plumb_bits_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

add_executable(plumb-sim-tests backend.cpp blackwell_test.cpp kernels_test.cpp layer.cpp mutants_test.cpp)
target_link_libraries(plumb-sim-tests PRIVATE plumb_bits_tests plumb_small_rig_tests plumb_simulated GTest::gtest_main)
set_source_files_properties(backend.cpp PROPERTIES COMPILE_OPTIONS -O2) # It runs the checks against FP64.
plumb_add_simulated_test(instructions sm_90a COMMAND plumb-sim-tests --gtest_filter=Bits.*-*.OfProducts)

add_executable(plumb-gpu-bits)
target_link_libraries(plumb-gpu-bits PRIVATE plumb_bits_tests plumb_gpu_rig plumb_rig plumb)
add_test(NAME gpu.same_bits_as_simulator COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/same-bits.sh
                                                 $<TARGET_FILE:plumb-gpu-bits> $<TARGET_FILE:plumb-sim-tests>)
set_tests_properties(gpu.same_bits_as_simulator PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)

list(GET PLUMB_ARCHITECTURES -1 latest)
plumb_add_simulated_test(command sm_${latest} COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/command.sh $<TARGET_FILE:plumb-sim>)

plumb_add_simulated_test(safe_default sm_100 COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/safe-default.sh $<TARGET_FILE:plumb-sim>)

# These leave a tally of the kernels and instructions that they ran.
function(add_tallied_test name gpu)
  set(tally ${CMAKE_CURRENT_BINARY_DIR}/${gpu}.${name}.tsv)
  plumb_add_simulated_test(${name} ${gpu} ${ARGN} PLUMB_SIM_TALLY=${tally})
  set_tests_properties(simulated.${gpu}.${name} PROPERTIES FIXTURES_SETUP tallies)
  set(tallies ${tallies} ${tally} PARENT_SCOPE)
endfunction()

function(add_kernels_test name gpu filter)
  add_tallied_test(${name} ${gpu} COMMAND plumb-sim-tests --gtest_filter=${filter} ENVIRONMENT ${ARGN})
  set(tallies ${tallies} PARENT_SCOPE)
endfunction()
foreach(architecture IN LISTS PLUMB_ARCHITECTURES)
  add_kernels_test(small sm_${architecture} BothForms.*:FewRows.*:FourBit.*:Fp32.*:PreActivation.*:SmallProducts.*:W4a8.*)
  if(architecture MATCHES "^90")
    add_kernels_test(kernels sm_90a Simulated.*)
    add_kernels_test(kernels.portable sm_90a Simulated.* PLUMB_SIM_CASES=1 PLUMB_FORCE_PORTABLE=1)
    add_kernels_test(kernels.emulated sm_90a Simulated.Scaled*:Simulated.Grouped* PLUMB_SIM_CASES=1 PLUMB_EMULATE_SM120=1)
    plumb_add_simulated_test(mutants sm_90a COMMAND plumb-sim-tests --gtest_filter=Mutants.*)
  else()
    add_kernels_test(kernels sm_${architecture} Simulated.* PLUMB_SIM_CASES=1)
  endif()
endforeach()
# SM120's own kernel is in every build, and sm_80's PTX can stand in for the portable ones.
if(120 IN_LIST PLUMB_ARCHITECTURES OR 80 IN_LIST PLUMB_ARCHITECTURES)
  plumb_add_simulated_test(mutants sm_120 COMMAND plumb-sim-tests --gtest_filter=Mutants.*)
  if(NOT 120 IN_LIST PLUMB_ARCHITECTURES)
    plumb_add_simulated_test(kernels sm_120 COMMAND plumb-sim-tests --gtest_filter=Simulated.Scaled*:Simulated.Grouped*
                             ENVIRONMENT PLUMB_SIM_CASES=1)
  endif()
endif()
add_kernels_test(tcgen05 sm_100f Sm100.* PLUMB_ENABLE_SM100=1)
add_kernels_test(own sm_120f Sm120.*:W4a8.EveryMxfp4*)
if(86 IN_LIST PLUMB_ARCHITECTURES) # Only the FP8 kernel has code of its own for sm_89.
  plumb_add_simulated_test(kernels sm_89 COMMAND plumb-sim-tests --gtest_filter=Simulated.Scaled*:Simulated.Grouped*
                           ENVIRONMENT PLUMB_SIM_CASES=1)
endif()

if(NOT TARGET plumb_python)
  message(STATUS "Plumb: leaving out the simulator's tests against peers, which need the tools of tools/requirements.txt")
  return()
endif()
find_package(Python REQUIRED COMPONENTS Interpreter)
foreach(warnings 0 1)
  math(EXPR enabled "1 - ${warnings}")
  plumb_add_simulated_test(python_warns.${warnings} sm_100
                           COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/python_warning.py
                                   $<TARGET_FILE:plumb_simulated> ${warnings}
                           ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python PLUMB_ENABLE_SM100=${enabled})
endforeach()

add_library(plumb_sim_controls SHARED peers/controls.cpp)
target_link_libraries(plumb_sim_controls PRIVATE plumb_simulated)
function(add_peers_test gpu selection)
  add_tallied_test(peers ${gpu} COMMAND ${Python_EXECUTABLE} -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/peers -k ${selection}
                   ENVIRONMENT PLUMB_SIM_CONTROLS=$<TARGET_FILE:plumb_sim_controls>
                   PLUMB_SIM_LIBRARY=$<TARGET_FILE:plumb_simulated> PLUMB_SIM_PEERS=${CMAKE_CURRENT_BINARY_DIR}/peers
                   TRITON_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/triton CUDACXX=${CMAKE_CUDA_COMPILER})
  set(tallies ${tallies} PARENT_SCOPE)
endfunction()
add_peers_test(sm_90a "triton and not block_scaled")
add_peers_test(sm_100 "triton or pairs")
add_peers_test(sm_120 triton)

add_test(NAME simulated.coverage COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/coverage.py ${tallies})
set_tests_properties(simulated.coverage PROPERTIES LABELS simulated FIXTURES_REQUIRED tallies)
