# What `cmake --install`, the .deb and the wheel hold. An installed tree may be moved.

if(SKBUILD)
  # A wheel cannot hold links, so the library has only the name that the Python package loads.
  set_property(TARGET muster_shared PROPERTY VERSION)
  set_property(TARGET muster_shared PROPERTY SOVERSION)
  install(TARGETS muster muster_shared DESTINATION muster/_native)
  install(TARGETS muster DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# libmuster.a stays behind: its internal names, such as table_pull, would clash with a program's.
set_target_properties(muster_shared PROPERTIES EXPORT_NAME muster)
install(TARGETS muster)
install(TARGETS muster_shared EXPORT muster INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/muster TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/muster)
write_basic_package_version_file(muster-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT muster NAMESPACE muster:: FILE muster-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/muster-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/muster.pc.in muster.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/muster.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

add_executable(write_manual packaging/write_manual.c cli/help.c)
target_include_directories(write_manual PRIVATE cli)
target_link_libraries(write_manual PRIVATE muster_shared)
add_custom_command(OUTPUT muster.1.gz COMMAND write_manual > muster.1 COMMAND gzip -9nf muster.1
                   DEPENDS write_manual)
add_custom_target(manual ALL DEPENDS muster.1.gz)
install(FILES ${PROJECT_BINARY_DIR}/muster.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

install(FILES README.md CONTRIBUTING.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR DEB)
# Without the GPU module, which would make every user of the package install cuBLAS.
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} muster Unspecified /)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "Muster maintainers")
if(TARGET muster_arrow)
  set(formats "It also reads Parquet, ORC, Arrow IPC and s3:// URLs, and writes Parquet.")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, tzdata")
else()
  set(formats "It was built without Apache Arrow, so it reads no Parquet, ORC, Arrow IPC or S3.")
endif()
set(CPACK_PACKAGE_DESCRIPTION "Trains logistic regression, FM and DeepFM from CSV, on one machine, on a
cluster or across two parties. Holds the command, the C library and its
headers.
${formats}")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
include(CPack)
