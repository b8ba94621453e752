add_executable(plumb-plans EXCLUDE_FROM_ALL main.cu)
target_link_libraries(plumb-plans PRIVATE plumb_internal CUDA::cublas)
plumb_cuda_architectures(plumb-plans 80 90)
