if(PLUMB_CUDA)
  add_subdirectory(plans)
  add_subdirectory(toolkit)
endif()
