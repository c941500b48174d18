set(benchmarks curve recording pull_push score search table_size)
pkg_check_modules(OPENBLAS IMPORTED_TARGET openblas)
if(OPENBLAS_FOUND)
  list(APPEND benchmarks multiply)
endif()

foreach(name ${benchmarks})
  add_executable(${name} ${name}.c)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE muster_static)
endforeach()
if(OPENBLAS_FOUND)
  target_link_libraries(multiply PRIVATE PkgConfig::OPENBLAS)
endif()

add_executable(chain chain.c ${cli_sources})
target_include_directories(chain PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(chain PRIVATE muster_static)
target_link_options(
  chain PRIVATE
  LINKER:--wrap=pool_run,--wrap=pool_run_evenly,--wrap=pool_share,--wrap=meters_record_step)
