# The module for Parquet, ORC, Arrow IPC and S3. Muster finds it at run time, as it does the GPU's.
#
# Arrow's C++ interface and soname change with each release, so a module works only with the Arrow
# that it was built with. That is the system's if it has one. Otherwise it is the one in Apache's
# pyarrow wheel, whose libraries are then installed with the module. The pyarrow that a user has,
# now or later, therefore does not matter.
include(CheckLanguage)

option(MUSTER_ARROW "Build the module for Parquet, ORC, Arrow IPC and S3, if Arrow is there" ON)
set(MUSTER_PYARROW "" CACHE PATH "A pyarrow package to take Arrow from, in place of the system's")
set(least_arrow 27)
if(NOT MUSTER_ARROW OR MUSTER_SANITIZE)
  return()
endif()

check_language(CXX)
if(CMAKE_CXX_COMPILER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_C_COMPILER_LAUNCHER})
  enable_language(CXX)
  if(NOT MUSTER_PYARROW AND NOT SKBUILD) # A wheel may be installed on another machine.
    find_package(Parquet CONFIG QUIET)
  endif()
else()
  unset(CMAKE_CXX_COMPILER CACHE) # So that one which is installed later is found.
endif()

set(pyarrow ${MUSTER_PYARROW})
if(Parquet_FOUND AND Parquet_VERSION VERSION_GREATER_EQUAL least_arrow AND ARROW_ORC AND ARROW_S3)
  set(arrow_libraries Parquet::parquet_shared)
  if(TARGET ArrowS3::arrow_s3_shared)
    list(APPEND arrow_libraries ArrowS3::arrow_s3_shared)
  endif()
elseif(NOT pyarrow)
  set(python ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  if(SKBUILD)
    set(python ${Python_EXECUTABLE})
  endif()
  execute_process(COMMAND ${python} -c
                  "import importlib.util as u; print(*u.find_spec('pyarrow').submodule_search_locations)"
                  OUTPUT_VARIABLE pyarrow OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(pyarrow)
  # Later releases keep S3 in a library of its own.
  file(GLOB carried_libraries CONFIGURE_DEPENDS ${pyarrow}/libarrow.so.*00
       ${pyarrow}/libarrow_s3.so.*00 ${pyarrow}/libparquet.so.*00)
  file(GLOB_RECURSE arrow_notices ${pyarrow}-*.dist-info/LICENSE.txt
       ${pyarrow}-*.dist-info/NOTICE.txt)
  set(arrow_libraries ${carried_libraries})
endif()
if(NOT CMAKE_CXX_COMPILER OR NOT arrow_libraries)
  message(WARNING "Parquet, ORC, Arrow IPC and S3 need g++ and Apache Arrow ${least_arrow} or "
                  "later, and are left out. `scripts/setup arrow` installs both")
  return()
endif()

file(GLOB arrow_sources CONFIGURE_DEPENDS src/lake/*.cc)
add_library(muster_arrow MODULE ${arrow_sources})
target_include_directories(muster_arrow PRIVATE include src)
target_link_libraries(muster_arrow PRIVATE ${arrow_libraries})
target_link_options(muster_arrow PRIVATE LINKER:--no-undefined)
set_target_properties(muster_arrow PROPERTIES OUTPUT_NAME muster-arrow CXX_STANDARD 20
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                      BUILD_WITH_INSTALL_RPATH ON
                      COMPILE_OPTIONS "-O2;-Wall;-Wextra;$<$<BOOL:${MUSTER_WERROR}>:-Werror>")

set(module_folder ${CMAKE_INSTALL_LIBDIR})
set(notice_folder ${CMAKE_INSTALL_DOCDIR}/arrow)
if(SKBUILD)
  set(module_folder muster/_native)
  set(notice_folder muster/_native/muster-arrow)
endif()
install(TARGETS muster_arrow DESTINATION ${module_folder})
if(pyarrow)
  target_include_directories(muster_arrow SYSTEM PRIVATE ${pyarrow}/include)
  set_target_properties(muster_arrow PROPERTIES INSTALL_RPATH $ORIGIN/muster-arrow)
  file(CREATE_LINK ${pyarrow} ${PROJECT_BINARY_DIR}/muster-arrow SYMBOLIC)
  install(FILES ${carried_libraries} DESTINATION ${module_folder}/muster-arrow)
  install(FILES ${arrow_notices} DESTINATION ${notice_folder})
else()
  set_target_properties(muster_arrow PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
