if(PLUMB_CUDA)
  add_subdirectory(plans)
endif()
