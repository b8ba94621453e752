add_executable(plumb-toolkit-bench EXCLUDE_FROM_ALL main.cu)
target_include_directories(plumb-toolkit-bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(plumb-toolkit-bench PRIVATE plumb::toolkit CUDA::cublas)
plumb_cuda_architectures(plumb-toolkit-bench 90a)
