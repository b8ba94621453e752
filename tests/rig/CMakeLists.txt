# The rig that checks products against FP64, and the tests that run on every back end.
add_library(plumb_rig STATIC case.cpp coded_operand.cpp conversion_trial.cpp grouped_case.cpp grouped_trial.cpp
                             scaled_case.cpp scaled_trial.cpp trial.cpp window.cpp)
target_include_directories(plumb_rig PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(plumb_rig PUBLIC plumb_sources GTest::gtest)

add_library(plumb_rig_tests OBJECT bits_test.cpp grouped_products_test.cpp grouped_sizes_test.cpp products_test.cpp
                                   quantize_test.cpp scaled_products_test.cpp vectors_test.cpp)
target_link_libraries(plumb_rig_tests PUBLIC plumb_rig)
plumb_precompile_headers(plumb_rig)
plumb_precompile_headers(plumb_rig_tests)

# These are small enough for the simulator too.
add_library(plumb_small_rig_tests OBJECT both_forms_test.cpp few_rows_test.cpp four_bit_test.cpp fp32_test.cpp
                                         pre_activation_test.cpp small_products_test.cpp w4a8_test.cpp)
target_link_libraries(plumb_small_rig_tests PUBLIC plumb_rig)
target_sources(plumb_rig_tests INTERFACE $<TARGET_OBJECTS:plumb_small_rig_tests>)
