# A user's project. It takes Plumb from the folder PLUMB_SOURCE, or else from an installation.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(PLUMB_SOURCE)
  add_subdirectory(${PLUMB_SOURCE} plumb)
else()
  find_package(plumb 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
set_target_properties(consumer PROPERTIES CXX_STANDARD 17)
target_link_libraries(consumer PRIVATE plumb::plumb)

if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 80)
  enable_language(CUDA)
  add_library(consumer_kernel OBJECT kernel.cu)
  target_link_libraries(consumer_kernel PRIVATE plumb::toolkit)
  add_executable(consumer_example ../../../examples/transpose.cu)
  target_link_libraries(consumer_example PRIVATE plumb::toolkit)
endif()
