# The module that computes on NVIDIA GPUs. Muster finds it at run time, beside itself or in ../lib.
find_program(NVCC nvcc)
if(NOT NVCC OR NOT MUSTER_GPU OR MUSTER_SANITIZE)
  return()
endif()

find_package(CUDAToolkit 11.8 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas)
  message(WARNING "GPU workers need CUDA 11.8 or later with cuBLAS, and are left out")
  return()
endif()

# Machine code for Turing, Ampere, Ada and Hopper, since a driver that is older than the toolkit
# cannot compile its PTX. For later GPUs the driver does that.
set(gpu_module ${PROJECT_BINARY_DIR}/libmuster-gpu.so)
set(gpu_flags -std=c++17 -O3 --fmad=false --shared -I${PROJECT_SOURCE_DIR}/src
    -gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80
    -gencode=arch=compute_90,code=[sm_90,compute_90]
    -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra
    $<$<BOOL:${MUSTER_WERROR}>:-Werror=all-warnings>
    $<TARGET_FILE:CUDA::cublas> -Xlinker=-rpath,$<TARGET_FILE_DIR:CUDA::cublas>)
add_custom_command(OUTPUT ${gpu_module}
                   DEPENDS src/gpu/module.cu src/gpu/module.h src/gpu/lane.cuh src/gpu/ops.cuh
                           src/graph/graph.h src/graph/op_call.h src/graph/dropout.h src/base/random.h
                           src/features/head.h src/kernel/softmax_exp.h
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
