# One cmocka executable for each *_test.c.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(unit_support STATIC support.c small_problem.c)
target_include_directories(unit_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(unit_support PUBLIC muster_static PkgConfig::CMOCKA)

file(GLOB unit_tests CONFIGURE_DEPENDS *_test.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE unit_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300) # Ends a deadlock.
endforeach()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # With these, SIMDe builds a wide multiply-add from two fused ones, as exact as the real one.
  set(emulated avx512_emulated.c avx512_bf16_emulated.c avx512_amx_emulated.c)
  set_source_files_properties(${emulated} PROPERTIES COMPILE_OPTIONS 
                              "-O1;-g0;-DKERNEL_COMPACT;-mavx2;-mfma;-Wno-psabi")
  target_sources(kernel_test PRIVATE ${emulated})
endif()

add_executable(dump_model dump_model.c) # For tests/system/test_zoo.py.
target_link_libraries(dump_model PRIVATE unit_support)
