add_library(plumb_calculator STATIC accesses.cpp calculator.cpp expression.cpp render.cpp value.cpp)
target_include_directories(plumb_calculator PUBLIC ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(plumb_calculator PUBLIC plumb::toolkit PRIVATE fmt::fmt-header-only)
