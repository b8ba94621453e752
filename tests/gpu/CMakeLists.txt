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
list(FILTER tests EXCLUDE REGEX "/mutant_test.cpp$")
add_executable(plumb-gpu-tests ${tests})
target_link_libraries(plumb-gpu-tests PRIVATE plumb plumb_gpu_rig plumb_rig_tests)
add_gpu_test(gpu.suite plumb-gpu-tests)
add_gpu_test(gpu.suite.portable plumb-gpu-tests PLUMB_FORCE_PORTABLE=1)
