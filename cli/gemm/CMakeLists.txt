add_library(plumb_gemm_command STATIC gemm.cpp groups.cpp operands.cpp report.cpp verify.cpp)
target_include_directories(plumb_gemm_command PUBLIC ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(plumb_gemm_command PUBLIC plumb plumb_sources
                                         PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)
if(PLUMB_CUDA)
  target_sources(plumb_gemm_command PRIVATE gpu.cpp)
  target_link_libraries(plumb_gemm_command PRIVATE CUDA::cudart_static)
  target_compile_definitions(plumb_gemm_command PRIVATE PLUMB_HAS_CUDA)
endif()
