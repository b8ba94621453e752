# plumb_check(<target> [CONFIG <file>] [BASELINE <file>] [ASSUME <fact>...] [PDL <pattern>...] [ARCH <arch>...])
#
# Adds <target>_plumb_check to the default build. It runs plumb-check whenever the target has changed, and fails the
# build, each time, until there are no errors. cuobjdump and nvdisasm are looked for on PATH and beside nvcc.
function(plumb_check target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "CONFIG;BASELINE" "ASSUME;PDL;ARCH")
  if(arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "plumb_check: cannot use ${arg_UNPARSED_ARGUMENTS} ${arg_KEYWORDS_MISSING_VALUES}")
  endif()
  if(TARGET plumb-check)
    set(checker $<TARGET_FILE:plumb-check>)
  else()
    find_program(PLUMB_CHECK_EXECUTABLE plumb-check HINTS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../bin REQUIRED)
    set(checker ${PLUMB_CHECK_EXECUTABLE})
  endif()

  get_target_property(type ${target} TYPE)
  if(type STREQUAL OBJECT_LIBRARY)
    set(inputs $<TARGET_OBJECTS:${target}>)
  else()
    set(inputs $<TARGET_FILE:${target}>)
  endif()
  set(options "")
  set(files "")
  foreach(keyword CONFIG BASELINE ASSUME PDL ARCH)
    string(TOLOWER ${keyword} option)
    foreach(value IN LISTS arg_${keyword})
      if(keyword MATCHES "CONFIG|BASELINE")
        cmake_path(ABSOLUTE_PATH value)
        list(APPEND files ${value})
      endif()
      list(APPEND options --${option}=${value})
    endforeach()
  endforeach()

  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit)
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${target}-$<CONFIG>.plumb-checked)
  add_custom_command(
    OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} -E env --modify PATH=path_list_append:${toolkit} ${checker} ${options} ${inputs}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
    DEPENDS ${target} ${inputs} ${files} ${checker}
    COMMENT "Checking the kernels of ${target}"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(${target}_plumb_check ALL DEPENDS ${stamp})
endfunction()
