# plumb_host      validation, the planner and the CPU back end: all that needs no CUDA
# plumb_internal  those, the GPU back end and the C interface, for tests that reach plumb::detail
# plumb           the shared library, which exports the C interface alone
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

add_library(plumb_sources INTERFACE)
target_include_directories(plumb_sources INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(plumb_sources INTERFACE plumb::toolkit)
add_compile_options(${PLUMB_QUICK_STRUCTS})

file(GLOB host_sources CONFIGURE_DEPENDS problem/*.cpp plan/*.cpp cpu/*.cpp api/*.cpp)
list(FILTER host_sources EXCLUDE REGEX "/api/(c_api|residence|no_gpu)\\.cpp$")
add_library(plumb_host STATIC ${host_sources})
target_link_libraries(plumb_host PUBLIC plumb_sources Threads::Threads)

# The GPU back end is a list of object libraries.
# Each call takes, of the kernels' files that are left, those whose path matches.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} kernels/*.cu)
macro(plumb_add_kernels family pattern)
  set(sources ${kernel_files})
  list(FILTER sources INCLUDE REGEX ${pattern})
  list(REMOVE_ITEM kernel_files ${sources})
  add_library(plumb_${family} OBJECT ${sources})
  target_link_libraries(plumb_${family} PUBLIC plumb_sources)
  plumb_cuda_architectures(plumb_${family} ${ARGN})
  plumb_keep_ptx(plumb_${family})
  if(NOT ${family} STREQUAL sm120) # Its emulation spills around its calls, so mma.sm120_sass judges the real code.
    plumb_gate_kernels(plumb_${family})
  endif()
  list(APPEND gpu_parts plumb_${family})
endmacro()

set(gpu_parts plumb_runtime)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
if(PLUMB_CUDA)
  add_library(plumb_runtime OBJECT ${runtime_sources})
  target_link_libraries(plumb_runtime PUBLIC plumb_sources CUDA::cudart_static)
  plumb_add_kernels(hopper sm90 90a)
  set(thor 110f)
  if(NOT 100 IN_LIST PLUMB_ARCHITECTURES)
    unset(thor)
  endif()
  plumb_add_kernels(sm100 sm100 100f ${thor})
  plumb_add_kernels(sm120 sm120 90a 120f) # On Hopper its block-scaled MMA is emulated.
  # An image for a family has Blackwell's narrow types, and runs on the same GPUs as a plain one.
  list(TRANSFORM PLUMB_ARCHITECTURES REPLACE "^(100|120)$" "\\1f" OUTPUT_VARIABLE portable_architectures)
  plumb_add_kernels(portable . ${portable_architectures})
  if(PLUMB_ARCHITECTURES MATCHES "^([0-9]+[af];)*(100|120)(;|$)") # No older architecture leaves PTX for other GPUs.
    target_compile_options(plumb_portable PRIVATE -gencode=arch=compute_${CMAKE_MATCH_2},code=compute_${CMAKE_MATCH_2})
  endif()
  # sm_89 runs the code for sm_86, but has tensor cores for FP8.
  if(86 IN_LIST PLUMB_ARCHITECTURES AND NOT 89 IN_LIST PLUMB_ARCHITECTURES)
    set_property(SOURCE kernels/gemm/sm80/fp8.cu PROPERTY COMPILE_OPTIONS -gencode=arch=compute_89,code=sm_89)
  endif()
  function(plumb_always_compile source family)
    if(NOT family IN_LIST portable_architectures)
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -gencode=arch=compute_${family},code=sm_${family})
    endif()
  endfunction()
  plumb_always_compile(kernels/gemm/sm80/fp8.cu 120f) # It has a faster instruction there, which every build tests.
  if(PLUMB_BUILD_TESTS) # These have no registers to spare there, so every tested build checks that they do not spill.
    plumb_always_compile(kernels/gemm/sm80/grouped.cu 120f)
    plumb_always_compile(kernels/reduce/reduce.cu 100f)
  endif()
else()
  add_library(plumb_runtime OBJECT api/no_gpu.cpp)
  target_link_libraries(plumb_runtime PUBLIC plumb_sources)
endif()

add_library(plumb_api OBJECT api/c_api.cpp api/residence.cpp)
target_link_libraries(plumb_api PUBLIC plumb_sources)
target_compile_definitions(plumb_api PRIVATE PLUMB_VERSION="${PROJECT_VERSION}")

add_library(plumb_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(plumb_internal PUBLIC plumb_api ${gpu_parts} plumb_host)

add_library(plumb SHARED)
add_library(plumb::plumb ALIAS plumb)
target_link_libraries(plumb PRIVATE plumb_api ${gpu_parts} plumb_host)
target_include_directories(plumb INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(plumb PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
target_link_options(plumb PRIVATE LINKER:--gc-sections) # Drops the PTX that was kept for the simulator.
set_target_properties(plumb PROPERTIES LINKER_LANGUAGE CXX LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
