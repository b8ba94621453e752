# plumb::sim       the simulator, which a program links in place of the CUDA runtime
# plumb_simulated  the library's very objects on the simulator, with their PTX
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(plumb_sim_objects OBJECT ${sources})
target_include_directories(plumb_sim_objects PRIVATE . include)
target_include_directories(plumb_sim_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
# Half of the speed comes from running 8 lanes at a time.
target_compile_options(plumb_sim_objects PRIVATE -O3 -fno-semantic-interposition
                       $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-march=x86-64-v3>)
set_target_properties(plumb_sim_objects PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)

set(find_the_simulated_driver LINKER:--wrap=dlopen,--wrap=dlsym)
add_library(plumb_sim STATIC $<TARGET_OBJECTS:plumb_sim_objects>)
add_library(plumb::sim ALIAS plumb_sim)
target_include_directories(plumb_sim SYSTEM INTERFACE "$<BUILD_INTERFACE:${CUDAToolkit_INCLUDE_DIRS}>")
target_include_directories(plumb_sim INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_options(plumb_sim INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:--no-compress;-lineinfo>")
target_link_options(plumb_sim INTERFACE ${find_the_simulated_driver})
set_target_properties(plumb_sim PROPERTIES EXPORT_NAME sim)

# Naming the objects, not their targets, leaves out the real runtime.
get_target_property(parts plumb_internal LINK_LIBRARIES)
list(REMOVE_ITEM parts plumb_host)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
set(PLUMB_LIBRARY_OBJECTS ${parts} PARENT_SCOPE)
add_library(plumb_simulated SHARED ${parts} $<TARGET_OBJECTS:plumb_sim_objects>)
target_link_libraries(plumb_simulated PRIVATE plumb_host ${CMAKE_DL_LIBS})
target_include_directories(plumb_simulated INTERFACE include ${PROJECT_SOURCE_DIR}/include)
target_include_directories(plumb_simulated SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
# A process may hold the real runtime too, as Python does with PyTorch.
target_link_options(plumb_simulated PRIVATE LINKER:-Bsymbolic LINKER:--no-undefined ${find_the_simulated_driver})
set_target_properties(plumb_simulated PROPERTIES LINKER_LANGUAGE CXX CUDA_RUNTIME_LIBRARY None)

# plumb_add_simulated_test(<name> <gpu> COMMAND <word>... [ENVIRONMENT <variable=value>...])
function(plumb_add_simulated_test name gpu)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "COMMAND;ENVIRONMENT")
  add_test(NAME simulated.${gpu}.${name} COMMAND ${arg_COMMAND})
  set_tests_properties(simulated.${gpu}.${name} PROPERTIES LABELS simulated
                       ENVIRONMENT "PLUMB_SIM_GPU=${gpu};${arg_ENVIRONMENT}")
endfunction()
