cmake_minimum_required(VERSION 3.20)
project(muster VERSION 0.2.0 LANGUAGES C
        DESCRIPTION "Trainer for click and recommendation models, and its runtime")

option(MUSTER_TESTS "Build the unit tests and benchmarks" OFF)
option(MUSTER_GPU "Build the module for GPU workers, if nvcc is there" ON)
option(MUSTER_WERROR "Treat warnings as errors" OFF)
option(MUSTER_FUZZ "Build libFuzzer targets, with clang" OFF)
set(MUSTER_CRYPTO_MB "" CACHE PATH "Where Intel's crypto_mb is installed, for faster private joins")
set(MUSTER_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE -O3) # Assertions stay in: they guard invariants, not inner loops.
if(NOT SKBUILD AND NOT CMAKE_BUILD_TYPE STREQUAL Debug) # A wheel is stripped.
  add_compile_options(-g1) # Lines, for profiles and traces. A Debug build has the rest.
endif()

# Equal bytes depend on -ffp-contract=off: no compiler may fuse what the source keeps apart.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wvla -Wstrict-prototypes
                    -Wmissing-prototypes -Wno-unused-parameter)
add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>) # Messages are cut on purpose.
add_compile_definitions(_GNU_SOURCE)
if(MUSTER_WERROR)
  add_compile_options(-Werror)
endif()
if(MUSTER_FUZZ)
  set(MUSTER_SANITIZE address,undefined)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(MUSTER_SANITIZE)
  add_compile_options(-O1 -fsanitize=${MUSTER_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_compile_options($<$<NOT:$<BOOL:${MUSTER_FUZZ}>>:-fno-inline>) # Halves the time to compile.
  add_compile_definitions(KERNEL_COMPACT)
  add_link_options(-fsanitize=${MUSTER_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig)
find_program(PROTOC_C protoc-c)
set(needed_jansson jansson>=2.13)
set(needed_libraries gmp libcurl libmicrohttpd libprotobuf-c libsodium libutf8proc libuv>=1.44
    libxxhash>=0.8 libzstd openssl>=3.0 zlib)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(JANSSON IMPORTED_TARGET ${needed_jansson})
  pkg_check_modules(LIBRARIES IMPORTED_TARGET ${needed_libraries})
endif()
if(NOT (JANSSON_FOUND AND LIBRARIES_FOUND AND PROTOC_C))
  include(cmake/missing.cmake)
  fail_for_missing(${needed_jansson} ${needed_libraries})
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*/*.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/kernel/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mbmi;-mprfchw")
  set_source_files_properties(src/kernel/avx512.c PROPERTIES COMPILE_OPTIONS
                              "-mavx512f;-mavx512bw;-mavx512dq;-mfma;-mbmi;-mprfchw")
  set_source_files_properties(src/kernel/avx512_bf16.c PROPERTIES COMPILE_OPTIONS
                              "-mavx512f;-mavx512bw;-mavx512dq;-mavx512bf16;-mfma;-mbmi;-mprfchw")
  set_source_files_properties(src/kernel/avx512_amx.c PROPERTIES COMPILE_OPTIONS
                              "-mavx512f;-mavx512bw;-mavx512bf16;-mamx-tile;-mamx-bf16")
  # A prefetch for writing then takes the line from other cores' caches, and does not just copy it.
  set_source_files_properties(src/dataset/packing.c src/graph/slice.c src/table/table.c PROPERTIES
                              COMPILE_OPTIONS -mprfchw)
else()
  list(FILTER sources EXCLUDE REGEX "kernel/avx")
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB protocols RELATIVE ${PROJECT_SOURCE_DIR}/src CONFIGURE_DEPENDS src/*/*.proto)
foreach(protocol ${protocols})
  string(REPLACE .proto .pb-c stem ${generated}/${protocol})
  add_custom_command(OUTPUT ${stem}.c ${stem}.h DEPENDS src/${protocol}
                     COMMAND ${PROTOC_C} --c_out=${generated} ${protocol}
                     WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/src)
  list(APPEND sources ${stem}.c)
endforeach()

# Compiled once. The command and the tests link it statically; libmuster exports the public part.
add_library(muster_objects OBJECT ${sources})
target_include_directories(muster_objects PUBLIC include PRIVATE src)
target_include_directories(muster_objects SYSTEM PUBLIC ${generated})
target_compile_definitions(muster_objects PRIVATE MUSTER_VERSION="${PROJECT_VERSION}")
target_link_libraries(muster_objects PUBLIC PkgConfig::JANSSON PkgConfig::LIBRARIES Threads::Threads m
                      ${CMAKE_DL_LIBS})

if(MUSTER_CRYPTO_MB)
  include(cmake/crypto_mb.cmake)
endif()

include(cmake/page.cmake OPTIONAL)

add_library(muster_static STATIC)
add_library(muster_shared SHARED)
target_link_libraries(muster_static PUBLIC muster_objects)
target_link_libraries(muster_shared PRIVATE muster_objects)
target_include_directories(muster_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(muster_shared PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/packaging/libmuster.map)
set_target_properties(muster_static muster_shared PROPERTIES OUTPUT_NAME muster)
set_target_properties(muster_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(muster ${cli_sources})
target_link_libraries(muster PRIVATE muster_static)

# To leave room for another RUNPATH at installation, CMake pads the build's with empty elements, and
# the loader takes each for the working directory. So these are linked with their final one, which
# names only the directories of libraries that are not the system's.
set_target_properties(muster muster_shared PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH_USE_LINK_PATH ON)

include(GNUInstallDirs)
set_source_files_properties(src/base/module_file.c PROPERTIES COMPILE_DEFINITIONS
                            MUSTER_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
include(cmake/gpu.cmake)
include(cmake/arrow.cmake)
include(cmake/install.cmake)

if(MUSTER_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/example_model)
  add_subdirectory(bench)
  # For the tests that read what crosses a link. Its own channel.c takes the library's place.
  add_executable(muster_without_tls ${cli_sources} src/net/channel.c)
  target_include_directories(muster_without_tls PRIVATE src)
  target_compile_definitions(muster_without_tls PRIVATE MUSTER_PLAIN_LINKS=1)
  target_link_libraries(muster_without_tls PRIVATE muster_static)
  add_executable(score_example examples/score.c) # Gives the linters its flags.
  target_link_libraries(score_example PRIVATE muster_shared)
  add_executable(farm_example examples/runtime/farm.c)
  target_link_libraries(farm_example PRIVATE muster_shared)
endif()
if(MUSTER_TESTS OR MUSTER_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
