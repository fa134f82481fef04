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
    OK(cuCtxPushCurrent(own));
    EQUAL(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cuCtxPopCurrent(nullptr));
    EQUAL(cuCtxSetCurrent((CUcontext)&own), CUDA_ERROR_INVALID_CONTEXT);
    EQUAL(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
    EQUAL(fetch(bias[0]), 100);

    OK(cudaDeviceReset());
    EQUAL(cuMemAlloc(&address, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cudaFree(nullptr));
    OK(cuMemAlloc(&address, 4));
}

SCENARIO(foreign_modules) {
    CUmodule module;
    CUlibrary library;
    CUfunction bound;
    CUkernel unbound;
    struct { unsigned char value; void *to; } packed = {7};
    void *arguments[] = {&packed.value, &packed.to};
    OK(cudaMallocManaged(&packed.to, 4));
    OK(cuModuleLoadData(&module, PTX));
    OK(cuModuleGetFunction(&bound, module, "store"));
    OK(cuLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cuLibraryGetKernel(&unbound, library, "store"));
    OK(cudaSetDevice(1));
    EQUAL(cuLaunchKernel(bound, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr), CUDA_ERROR_INVALID_HANDLE);
    OK(cuLaunchKernel((CUfunction)unbound, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
    EQUAL(fetch((CUdeviceptr)packed.to), 107);
}

// Each kernel stores the threads of a block, the blocks of a cluster and the blocks of the grid.
static CUfunction shape_reporter(const char *directives, CUdeviceptr *result) {
    std::string text = std::string(".version 9.0 .target sm_90 .address_size 64 .global .u32 result;\n.entry report() ") + directives + R"( {
        .reg .b32 a, b;
        mov.u32 a, %ntid.x;
        mov.u32 b, %cluster_nctarank;
        mad.lo.u32 a, a, 100, b;
        mov.u32 b, %nctaid.x;
        mad.lo.u32 a, a, 100, b;
        st.global.u32 [result], a;
    })";
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, text.c_str()));
    OK(cuModuleGetFunction(&function, module, "report"));
    OK(cuModuleGetGlobal(result, nullptr, module, "result"));
    return function;
}

SCENARIO(required_shapes) {
    start();
    CUdeviceptr result;
    int registers;
    CUfunction report = shape_reporter(".reqntid 64 .maxnreg 24", &result);
    OK(cuLaunchKernel(report, 3, 1, 1, CU_LAUNCH_KERNEL_REQUIRED_BLOCK_DIM, 1, 1, 0, nullptr, nullptr, nullptr));
    EQUAL(fetch(result), 64'01'03);
    EQUAL(cuLaunchKernel(report, 3, 1, 1, 32, 1, 1, 0, nullptr, nullptr, nullptr), CUDA_ERROR_INVALID_VALUE);
    OK(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, report));
    EQUAL(registers, 24);
    report = shape_reporter(".reqntid 32 .reqnctapercluster 2 .blocksareclusters", &result);
    OK(cuLaunchKernel(report, 3, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
    EQUAL(fetch(result), 32'02'06);
}

SCENARIO(node_attributes) {
    start();
    CUdeviceptr result;
    CUfunction report = shape_reporter(".explicitcluster", &result);
    CUlaunchAttribute attributes[2] = {{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}, {CU_LAUNCH_ATTRIBUTE_SHARED_MEMORY_MODE}};
    attributes[0].value.clusterDim = {2, 1, 1};
    attributes[1].value.sharedMemoryMode = CU_SHARED_MEMORY_MODE_ALLOW_NON_PORTABLE;
    CUlaunchConfig launch = {2, 1, 1, 1, 1, 1, 60000, CU_STREAM_PER_THREAD, attributes, 2};
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec ready;
    size_t count = 1;
    OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuLaunchKernelEx(&launch, report, nullptr, nullptr));
    OK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
    OK(cuGraphGetNodes(graph, &node, &count));
    CUDA_KERNEL_NODE_PARAMS parameters = {report, 4, 1, 1, 5, 1, 1, 70000};
    OK(cuGraphKernelNodeSetParams(node, &parameters));
    OK(cuGraphInstantiate(&ready, graph, 0));
    OK(cuGraphLaunch(ready, nullptr));
    EQUAL(fetch(result), 5'02'04);
    parameters.gridDimX = 6;
    OK(cuGraphExecKernelNodeSetParams(ready, node, &parameters));
    parameters.gridDimX = 7;
    EQUAL(cuGraphExecKernelNodeSetParams(ready, node, &parameters), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    OK(cuGraphLaunch(ready, nullptr));
    EQUAL(fetch(result), 5'02'06);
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

static const char SAMPLE[] = R"(.version 8.0 .target sm_75 .address_size 64
.visible .func (.reg .f32 x) sample(.reg .u64 texture) {
    .reg .f32 y, z, w;
    tex.2d.v4.f32.f32 {x, y, z, w}, [texture, {0f3f800000, 0f3f000000}], {0, 1};
})";
static const char CALLER[] = R"(.version 8.0 .target sm_75 .address_size 64
.extern .func (.reg .f32 x) sample(.reg .u64 texture);
.visible .global .u32 result;
.visible .entry read(.param .u64 texture) {
    .reg .b32 r;
    .reg .b64 d;
    ld.param.u64 d, [texture];
    call (r), sample, (d);
    mul.f32 r, r, 255.0;
    cvt.rni.u32.f32 r, r;
    st.global.u32 [result], r;
})";

SCENARIO(linked_graph_with_a_texture) {
    start();
    CUlinkState linker;
    CUmodule module;
    CUdeviceptr result;
    CUDA_KERNEL_NODE_PARAMS launch = {nullptr, 1, 1, 1, 1, 1, 1};
    void *image;
    OK(cuLinkCreate(0, nullptr, nullptr, &linker));
    for (auto text : {CALLER, SAMPLE}) OK(cuLinkAddData(linker, CU_JIT_INPUT_PTX, (void *)text, strlen(text) + 1, "", 0, 0, 0));
    OK(cuLinkComplete(linker, &image, nullptr));
    OK(cuModuleLoadData(&module, image));
    OK(cuLinkDestroy(linker));
    OK(cuModuleGetFunction(&launch.func, module, "read"));
    OK(cuModuleGetGlobal(&result, nullptr, module, "result"));

    unsigned char texels[] = {1, 2, 30, 50};
    CUDA_ARRAY_DESCRIPTOR shape = {2, 2, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_ARRAY};
    CUDA_TEXTURE_DESC sampler = {{}, CU_TR_FILTER_MODE_LINEAR};
    CUtexObject texture;
    OK(cuArrayCreate(&resource.res.array.hArray, &shape));
    OK(cuTexObjectCreate(&texture, &resource, &sampler, nullptr));
    CUDA_MEMCPY3D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = texels;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = resource.res.array.hArray;
    copy.WidthInBytes = copy.Height = 2, copy.Depth = 1;

    CUgraph graph;
    CUgraphNode node;
    CUgraphExec ready;
    void *arguments[] = {&texture};
    launch.kernelParams = arguments;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddMemcpyNode(&node, graph, nullptr, 0, &copy, nullptr));
    OK(cuGraphAddKernelNode(&node, graph, &node, 1, &launch));
    OK(cuGraphInstantiate(&ready, graph, 0));
    OK(cuGraphLaunch(ready, nullptr));
    EQUAL(fetch(result), 40);
}
