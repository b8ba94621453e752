include(${CMAKE_CURRENT_LIST_DIR}/plumb-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/PlumbCuda20.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/PlumbCheck.cmake OPTIONAL)
