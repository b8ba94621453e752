add_subdirectory(plans)
if(PLUMB_CUDA)
  add_subdirectory(toolkit)
endif()
