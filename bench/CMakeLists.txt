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

add_executable(cluster_chain cluster_chain.c ${cli_sources})
target_include_directories(cluster_chain PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cluster_chain PRIVATE muster_static)
foreach(wrapped meters_record_step prepare_slice ps_client_pull ps_client_push ps_client_confirm
        service_answer service_end_step pool_run_evenly channel_send listener_defer)
  target_link_options(cluster_chain PRIVATE LINKER:--wrap=${wrapped})
endforeach()

add_executable(chain chain.c ${cli_sources})
target_include_directories(chain PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(chain PRIVATE muster_static)
target_link_options(
  chain PRIVATE
  LINKER:--wrap=pool_run,--wrap=pool_run_evenly,--wrap=pool_share,--wrap=meters_record_step)
