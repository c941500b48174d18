# One executable for each *_fuzz.c. With MUSTER_FUZZ it is a libFuzzer target; without, it is a test
# that replays corpus/NAME.
file(GLOB targets CONFIGURE_DEPENDS *_fuzz.c)
add_library(fuzz_support OBJECT support.c $<$<NOT:$<BOOL:${MUSTER_FUZZ}>>:replay.c>)
target_include_directories(fuzz_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzz_support PUBLIC muster_static)
target_compile_definitions(fuzz_support PUBLIC FUZZ_SOURCE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

add_custom_target(fuzzers)
foreach(source ${targets})
  get_filename_component(target ${source} NAME_WE)
  string(REPLACE _fuzz "" name ${target})
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE fuzz_support)
  add_dependencies(fuzzers ${target})
  if(MUSTER_FUZZ)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    add_test(NAME ${target} COMMAND ${target} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  endif()
endforeach()
target_link_options(encrypted_fuzz PRIVATE
                    LINKER:--wrap=bridge_receive,--wrap=bridge_send_owned,--wrap=bridge_swap_json)
