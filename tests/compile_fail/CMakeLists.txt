# Each file compiles as it stands. `#ifdef NAME  // text` marks a misuse: with NAME defined, the compiler's first error
# must contain the text.
if(NOT PLUMB_CUDA)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
set(compile ${CMAKE_CUDA_COMPILER} -std=c++20 --expt-relaxed-constexpr -I${PROJECT_SOURCE_DIR}/include -ptx)

foreach(source IN LISTS sources)
  cmake_path(GET source STEM file)
  set(usual_architecture 90a)
  if(file STREQUAL tcgen05)
    set(usual_architecture 100f)
  endif()
  add_test(NAME compile_fail.${file}.without_misuse
           COMMAND ${compile} -arch=compute_${usual_architecture} -Werror=all-warnings ${source} -o ${file}.ptx)
  file(STRINGS ${source} misuses REGEX "^#ifdef ")
  foreach(misuse IN LISTS misuses)
    if(NOT misuse MATCHES "^#ifdef ([A-Z0-9_]+) +// (.+)$")
      message(FATAL_ERROR "${source}: '${misuse}' needs a comment with the expected message")
    endif()
    set(macro ${CMAKE_MATCH_1})
    set(text ${CMAKE_MATCH_2})
    set(architecture ${usual_architecture})
    if(macro MATCHES "_ON_SM([0-9]+)$")
      set(architecture ${CMAKE_MATCH_1})
    endif()
    string(TOLOWER ${macro} name)
    add_test(NAME compile_fail.${file}.${name}
             COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/first-error.sh ${text}
                     ${compile} -arch=compute_${architecture} -D${macro} ${source} -o ${name}.ptx)
  endforeach()
endforeach()

# The library's own kernels live by the same rules: `unit` must not compile once `from` in `header` has become `to`.
function(add_mutant name unit header from to text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/kernels/${header})
  file(READ ${PROJECT_SOURCE_DIR}/src/kernels/${header} original)
  string(REPLACE "${from}" "${to}" mutated "${original}")
  file(CONFIGURE OUTPUT ${name}/kernels/${header} CONTENT "@mutated@" @ONLY)
  add_test(NAME compile_fail.library.${name}
           COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/first-error.sh ${text} ${compile} -arch=compute_90a -I${name}
                   -I${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/kernels/${unit} -o ${name}.ptx)
endfunction()

add_mutant(fp4_stream_load_moved_by_an_element gemm/stream/stream.cu gemm/stream/activations.cuh
           "load<8>(line +" "load<8>(line + 1 +" "wider than the pointer's proven alignment")
add_mutant(fp8_scales_without_the_wait gemm/sm90/fp8_wide.cu gemm/sm90/fp8_stages.cuh
           "row.open(waited)" "row" "call grid_wait() first")
