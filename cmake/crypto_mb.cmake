# Links Intel's crypto_mb, from the prefix in MUSTER_CRYPTO_MB, into the private join. Its static
# library is taken, because the shared one also needs the runtime of Intel's compiler.
find_library(CRYPTO_MB_LIBRARY libcrypto_mb.a PATHS ${MUSTER_CRYPTO_MB}/lib NO_DEFAULT_PATH REQUIRED)
find_path(CRYPTO_MB_HEADERS crypto_mb/x25519.h PATHS ${MUSTER_CRYPTO_MB}/include
          PATH_SUFFIXES aggregator NO_DEFAULT_PATH REQUIRED)
set_source_files_properties(src/join/x25519.c PROPERTIES COMPILE_DEFINITIONS MUSTER_CRYPTO_MB
                            COMPILE_OPTIONS "-isystem;${CRYPTO_MB_HEADERS}")
target_link_libraries(muster_objects PUBLIC ${CRYPTO_MB_LIBRARY} PkgConfig::LIBRARIES)
