// The driver API, alone and beside the runtime.
#include <cuda.h>

#include <cstring>

#include "scenario.h"

static const char PTX[] = R"(
.version 8.0
.target sm_75
.address_size 64
.global .u32 bias = 100;
.visible .entry store(.param .u8 value, .param .u64 to) {
    .reg .b32 %r<2>;
    .reg .b64 %rd;
    ld.param.u8 %r0, [value];
    ld.param.u64 %rd, [to];
    ld.global.u32 %r1, [bias];
    add.u32 %r0, %r0, %r1;
    st.global.u32 [%rd], %r0;
    ret;
}
)";

static void start() {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
}

static int fetch(CUdeviceptr address) {
    int value;
    OK(cuMemcpyDtoH(&value, address, 4));
    return value;
}

SCENARIO(modules) {
    start();
    CUmodule module;
    CUfunction store;
    CUdeviceptr bias;
    size_t size = 16;
    OK(cuModuleLoadData(&module, PTX));
    EQUAL(cuModuleGetFunction(&store, module, "absent"), CUDA_ERROR_NOT_FOUND);
    OK(cuModuleGetFunction(&store, module, "store"));
    OK(cuModuleGetGlobal(&bias, nullptr, module, "bias"));
    struct {
        unsigned char value;
        CUdeviceptr to;
    } packed = {7, bias};
    void *pointers[] = {&packed.value, &packed.to};
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, nullptr, pointers, nullptr));
    OK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
    EQUAL(fetch(bias), 114);
    size = 8;
    EQUAL(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra), CUDA_ERROR_INVALID_VALUE);
    EQUAL(cuLaunchKernel(store, 1, 1, 1, 1, 1, 65, 0, nullptr, pointers, nullptr), CUDA_ERROR_INVALID_VALUE);
    OK(cuModuleUnload(module));
    EQUAL(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, nullptr, pointers, nullptr), CUDA_ERROR_INVALID_HANDLE);
    EQUAL(cuMemsetD8(bias, 0, 4), CUDA_ERROR_INVALID_VALUE);
}

SCENARIO(contexts) {
    CUdeviceptr address, bias[2];
    CUcontext own, current;
    CUlibrary library;
    EQUAL(cuMemAlloc(&address, 4), CUDA_ERROR_NOT_INITIALIZED);
    OK(cuInit(0));
    EQUAL(cuMemAlloc(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cudaMalloc((void **)&address, 4));
    OK(cuMemsetD16(address, 0x0102, 2));
    EQUAL(fetch(address), 0x01020102);
    OK(cuLibraryGetGlobal(&bias[0], nullptr, library, "bias"));

    OK(cuCtxCreate_v4(&own, nullptr, 0, 0));
    OK(cuLibraryGetGlobal(&bias[1], nullptr, library, "bias"));
    TRUE(bias[0] != bias[1]);
    OK(cudaMalloc((void **)&address, 4));
    OK(cuPointerGetAttribute(&current, CU_POINTER_ATTRIBUTE_CONTEXT, address));
    TRUE(current == own);
    OK(cuCtxDestroy(own));
    EQUAL(cuCtxSetCurrent(own), CUDA_ERROR_INVALID_CONTEXT);
    EQUAL(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
    EQUAL(fetch(bias[0]), 100);
}

SCENARIO(bad_images) {
    start();
    CUmodule module;
    std::string broken = PTX;
    broken.replace(broken.find("add.u32"), 7, "add.u33");
    char log[256];
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log};
    EQUAL(cuModuleLoadDataEx(&module, broken.c_str(), 2, options, values), CUDA_ERROR_INVALID_PTX);
    TRUE(strstr(log, "u33"));
    EQUAL(cuModuleLoadData(&module, ""), CUDA_ERROR_INVALID_PTX);
    EQUAL(cuModuleLoadData(&module, nullptr), CUDA_ERROR_INVALID_VALUE);
    unsigned fatbin[24] = {0xba55ed50, 0x100001, 80, 0, 1, 64, 4096};
    EQUAL(cuModuleLoadData(&module, fatbin), CUDA_ERROR_INVALID_IMAGE);
    EQUAL(cuModuleLoad(&module, "/no/such.ptx"), CUDA_ERROR_FILE_NOT_FOUND);
    OK(cuModuleLoadData(&module, PTX));
}

SCENARIO(lookup) {
    void *function;
    CUdriverProcAddressQueryResult status;
    OK(cuGetProcAddress("cuMemAlloc", &function, 12000, 0, &status));
    TRUE(function == (void *)cuMemAlloc_v2);
    OK(cuGetProcAddress("cuLaunchKernel", &function, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, &status));
    TRUE(function && function != (void *)cuLaunchKernel);
    OK(cuGetProcAddress("cuLaunchKernelEx", &function, 11000, 0, &status));
    TRUE(!function && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    OK(cuGetProcAddress("cuNothing", &function, 12000, 0, &status));
    TRUE(!function && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    OK(cuGetProcAddress("cuGLInit", &function, 12000, 0, &status));
    EQUAL(((CUresult(*)())function)(), CUDA_ERROR_NOT_SUPPORTED);
}
