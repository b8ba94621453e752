add_library(plumb_selftest STATIC against_cpu.cpp products.cpp selftest.cpp)
target_link_libraries(plumb_selftest PUBLIC plumb_gemm_command PRIVATE fmt::fmt-header-only)
target_compile_options(plumb_selftest PRIVATE -O1)
