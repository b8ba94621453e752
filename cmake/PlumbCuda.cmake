# Finds the CUDA toolkit, and defines how Plumb's own CUDA targets are compiled.
include(${CMAKE_CURRENT_LIST_DIR}/PlumbCuda20.cmake)

if(NOT DEFINED PLUMB_CUDA)
  find_program(PLUMB_NVCC nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  if(CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    set(PLUMB_CUDA ON)
  elseif(PLUMB_NVCC)
    set(CMAKE_CUDA_COMPILER ${PLUMB_NVCC})
    set(PLUMB_CUDA ON)
  else()
    set(PLUMB_CUDA OFF)
  endif()
endif()
set(PLUMB_ARCHITECTURES "80;86;90a;100;120" CACHE STRING "The portable kernels' architectures, oldest first")

if(NOT PLUMB_CUDA)
  message(STATUS "Plumb: no CUDA toolkit in use, so only the CPU back end and the commands are built")
  return()
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES OFF) # CMake 3.25 cannot spell 90a; targets use plumb_cuda_architectures().
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13)
  message(FATAL_ERROR "Plumb needs CUDA 13, and ${CMAKE_CUDA_COMPILER} is ${CMAKE_CUDA_COMPILER_VERSION}. "
                      "Name another with CUDACXX, or build the CPU back end alone with -DPLUMB_CUDA=OFF.")
endif()
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
if(PROJECT_IS_TOP_LEVEL)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xcompiler=-Wall>")
endif()

# plumb_cuda_architectures(<target> <architecture>...)
# Compiles SASS for each architecture (90a, 120, ...), and PTX for the first one that later GPUs can run.
function(plumb_cuda_architectures target)
  set(flags --compress-mode=size -Xfatbin=-compress-all)
  set(has_ptx OFF)
  foreach(arch IN LISTS ARGN)
    list(APPEND flags -gencode=arch=compute_${arch},code=sm_${arch})
    if(NOT has_ptx AND arch MATCHES "^[0-9]+$")
      list(APPEND flags -gencode=arch=compute_${arch},code=compute_${arch})
      set(has_ptx ON)
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
endfunction()

# Runs the target's CUDA compiler, with the launchers that it has so far, through a script of this folder.
function(plumb_wrap_compiler target script)
  get_property(inner TARGET ${target} PROPERTY CUDA_COMPILER_LAUNCHER)
  set_property(TARGET ${target} PROPERTY CUDA_COMPILER_LAUNCHER sh ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${script} ${inner})
endfunction()

# plumb_keep_ptx(<target>)
# Keeps the PTX of each object in it, with source lines, for the simulator. The SASS is the same as without.
function(plumb_keep_ptx target)
  if(PLUMB_BUILD_SIMULATOR)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;-Xptxas=--suppress-debug-info>")
    plumb_wrap_compiler(${target} keep-ptx.sh)
  endif()
endfunction()

# plumb_gate_kernels(<target>)
# Fails the target's build on a spill, local memory, a serialised wgmma or an ignored setmaxnreg.
function(plumb_gate_kernels target)
  plumb_wrap_compiler(${target} kernel-gate.sh)
endfunction()
