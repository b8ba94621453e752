# Tests of the build itself: the library file, the kernel gate, and use from another project.
set(limit_mb 30)
if(PLUMB_ARCHITECTURES STREQUAL "90a")
  set(limit_mb 15)
endif()
add_test(NAME build.library COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:plumb> -DNM=${CMAKE_NM}
         -DREADELF=${CMAKE_READELF} -DLIMIT_MB=${limit_mb} -P ${CMAKE_CURRENT_SOURCE_DIR}/library.cmake)

# With a message, the build of gate/<name>.cu must fail and print it.
function(add_gate_test name message)
  add_library(gate_${name} OBJECT EXCLUDE_FROM_ALL gate/${name}.cu)
  plumb_cuda_architectures(gate_${name} 90a)
  plumb_gate_kernels(gate_${name})
  set(build ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target gate_${name})
  if(message)
    add_test(NAME build.gate.${name} COMMAND sh -c "\"$@\" 2>&1 || echo 'the build failed'" - ${build})
    set_tests_properties(build.gate.${name} PROPERTIES
                         PASS_REGULAR_EXPRESSION "error: a shipped kernel ${message}.*the build failed")
  else()
    add_test(NAME build.gate.${name} COMMAND ${build})
  endif()
  set_tests_properties(build.gate.${name} PROPERTIES RUN_SERIAL ON) # Two builds cannot share a folder.
endfunction()

if(PLUMB_CUDA)
  add_gate_test(clean "")
  add_gate_test(spill "spills registers")
  add_gate_test(local_memory "uses local memory")
  add_gate_test(serialised_wgmma "has serialised wgmma")
  add_gate_test(ignored_setmaxnreg "has its setmaxnreg ignored")
  set(consumer_cuda -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER})
endif()

function(add_consumer_test name)
  add_test(NAME build.${name} COMMAND ${CMAKE_CTEST_COMMAND}
           --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/consumer ${CMAKE_CURRENT_BINARY_DIR}/${name}
           --build-generator ${CMAKE_GENERATOR} --build-options ${consumer_cuda} ${ARGN} --test-command consumer)
endfunction()

set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
add_test(NAME build.install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
add_consumer_test(find_package -DCMAKE_PREFIX_PATH=${prefix})
set_tests_properties(build.install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(build.find_package PROPERTIES FIXTURES_REQUIRED installed)
# Compiling the kernels a second time would take minutes.
add_consumer_test(add_subdirectory -DPLUMB_SOURCE=${PROJECT_SOURCE_DIR} -DPLUMB_CUDA=OFF)
