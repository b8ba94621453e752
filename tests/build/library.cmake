# Checks the shared library's exports, dependencies and size. Takes LIBRARY, NM, READELF and LIMIT_MB.
execute_process(COMMAND ${NM} --dynamic --defined-only --format=just-symbols ${LIBRARY}
                OUTPUT_VARIABLE symbols OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" symbols "${symbols}")
file(READ ${CMAKE_CURRENT_LIST_DIR}/../../include/plumb/plumb.h header)
file(READ ${CMAKE_CURRENT_LIST_DIR}/../../include/plumb/moe.h moe_header)
string(REGEX MATCHALL "\nPLUMB_API [^(]+" declared "${header}${moe_header}")
list(TRANSFORM declared REPLACE ".* " "")
list(SORT symbols)
list(SORT declared)
if(NOT symbols STREQUAL declared)
  message(SEND_ERROR "The library exports\n  ${symbols}\nbut plumb.h and moe.h declare\n  ${declared}")
endif()

execute_process(COMMAND ${READELF} --dynamic ${LIBRARY} OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
if(dynamic MATCHES "\\[(libcu[^]]*|libnv[^]]*)\\]")
  message(SEND_ERROR "The library needs ${CMAKE_MATCH_1}, so it does not load on a machine without that")
endif()

execute_process(COMMAND ${READELF} --sections ${LIBRARY} OUTPUT_VARIABLE sections COMMAND_ERROR_IS_FATAL ANY)
if(sections MATCHES plumb_ptx)
  message(SEND_ERROR "The library holds the PTX that was kept for the simulator")
endif()

file(SIZE ${LIBRARY} bytes)
message(STATUS "${LIBRARY} has ${bytes} bytes")
if(bytes GREATER ${LIMIT_MB}000000)
  message(SEND_ERROR "The library is over its limit of ${LIMIT_MB} MB")
endif()
