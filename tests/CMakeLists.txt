find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

# Tests spend far longer in the compiler than running.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

function(plumb_precompile_headers target)
  set(headers gtest/gtest.h algorithm array cmath functional optional random variant)
  list(TRANSFORM headers REPLACE "(.+)" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()

plumb_add_folders(rig host check build)
if(PLUMB_CUDA)
  plumb_add_folders(gpu)
endif()
if(TARGET plumb_simulated)
  plumb_add_folders(sim)
endif()
plumb_add_folders(compile_fail codegen mma python)
