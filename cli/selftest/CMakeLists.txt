add_library(plumb_selftest STATIC against_cpu.cpp products.cpp report.cpp selftest.cpp sm100_trial.cpp)
target_link_libraries(plumb_selftest PUBLIC plumb_gemm_command PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)
target_compile_options(plumb_selftest PRIVATE -O1)
