# The module that computes on NVIDIA GPUs. Muster finds it at run time, beside itself or in ../lib.
find_program(NVCC nvcc)
if(NOT NVCC OR NOT MUSTER_GPU OR MUSTER_SANITIZE)
  return()
endif()

find_package(CUDAToolkit 11.8 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas OR NOT TARGET CUDA::cublasLt)
  message(WARNING "GPU workers need CUDA 11.8 or later with cuBLAS, and are left out")
  return()
endif()

# Machine code for Turing, Ampere, Ada and Hopper, since a driver that is older than the toolkit
# cannot compile its PTX. For later GPUs the driver does that.
set(gpu_module ${PROJECT_BINARY_DIR}/libmuster-gpu.so)
set(gpu_flags -std=c++17 -O3 --fmad=false --shared -I${PROJECT_SOURCE_DIR}/src
    -I${PROJECT_SOURCE_DIR}/include
    -gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80
    -gencode=arch=compute_90,code=[sm_90,compute_90]
    -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra
    $<$<BOOL:${MUSTER_WERROR}>:-Werror=all-warnings>
    $<TARGET_FILE:CUDA::cublas> $<TARGET_FILE:CUDA::cublasLt>
    -Xlinker=-rpath,$<TARGET_FILE_DIR:CUDA::cublas>)
file(GLOB gpu_sources CONFIGURE_DEPENDS src/gpu/*.cu src/gpu/*.cuh)
set(gpu_headers gpu/lineup.h gpu/module.h gpu/scan.h gpu/step.h base/exponential.h base/random.h
    features/head.h features/row.h features/smooth.h graph/dropout.h graph/event_list.h
    graph/graph.h graph/loss.h graph/op_call.h graph/pairs.h kernel/logistic.h
    kernel/optimizer_formulas.h kernel/softmax_exp.h)
list(TRANSFORM gpu_headers PREPEND src/)
add_custom_command(OUTPUT ${gpu_module}
                   DEPENDS ${gpu_sources} ${gpu_headers}
                   COMMAND ${CMAKE_COMMAND} -DNVCC=${NVCC} "-DFLAGS=${gpu_flags}"
                           -DSOURCE=${PROJECT_SOURCE_DIR}/src/gpu/module.cu -DMODULE=${gpu_module}
                           -DIS_STRICT=${MUSTER_WERROR} -P ${CMAKE_CURRENT_LIST_DIR}/compile_gpu.cmake
                   VERBATIM)
add_custom_target(gpu_module ALL DEPENDS ${gpu_module})

if(SKBUILD)
  install(PROGRAMS ${gpu_module} DESTINATION muster/_native OPTIONAL)
  install(PROGRAMS ${gpu_module} DESTINATION ${SKBUILD_DATA_DIR}/lib OPTIONAL)
else()
  install(PROGRAMS ${gpu_module} TYPE LIB COMPONENT gpu OPTIONAL)
endif()
