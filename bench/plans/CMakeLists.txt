add_library(plumb_estimates MODULE estimates.cpp)
target_link_libraries(plumb_estimates PRIVATE plumb_host)

if(PLUMB_CUDA)
  add_executable(plumb-plans EXCLUDE_FROM_ALL main.cu)
  target_link_libraries(plumb-plans PRIVATE plumb_internal CUDA::cublas)
  target_link_options(plumb-plans PRIVATE LINKER:--gc-sections) # Drops the PTX that was kept for the simulator.
  plumb_cuda_architectures(plumb-plans 80 90)
endif()
