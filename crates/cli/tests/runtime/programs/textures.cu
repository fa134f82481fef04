// Arrays, textures, surfaces and copies in three dimensions. Each texel holds its own index unless that says otherwise.
#include <cuda_fp16.h>

#include <numeric>
#include <vector>

#include "scenario.h"

template <typename Work> __global__ void evaluate(float *result, Work work) { *result = work(); }

template <typename Work> float on_device(Work work) {
    static float *result;
    if (!result) OK(cudaMallocManaged(&result, sizeof *result));
    evaluate<<<1, 1>>>(result, work);
    OK(cudaDeviceSynchronize());
    return *result;
}
#define GIVES(expression, expected) EQUAL(4096 * on_device([=] __device__ { return float(expression); }), 4096 * (expected))

template <typename T> void upload(cudaArray_t array, T first = 0) {
    cudaMemcpy3DParms copy = {};
    OK(cudaArrayGetInfo(nullptr, &copy.extent, nullptr, array));
    auto &[width, height, depth] = copy.extent;
    height += !height, depth += !depth;
    std::vector<T> values(width * height * depth);
    std::iota(values.begin(), values.end(), first);
    copy.srcPtr = {values.data(), width * sizeof(T), width, height};
    copy.dstArray = array, copy.kind = cudaMemcpyHostToDevice;
    OK(cudaMemcpy3D(&copy));
}

template <typename T = float> cudaResourceDesc image(cudaExtent extent, unsigned flags = 0, T first = 0) {
    cudaResourceDesc resource = {cudaResourceTypeArray};
    auto format = cudaCreateChannelDesc<T>();
    OK(cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags));
    upload<T>(resource.res.array.array, first);
    return resource;
}

cudaTextureObject_t texture(cudaResourceDesc resource, cudaTextureDesc sampler = {}) {
    cudaTextureObject_t made;
    OK(cudaCreateTextureObject(&made, &resource, &sampler, nullptr));
    return made;
}

cudaTextureDesc sampler(cudaTextureAddressMode mode, bool is_normalized, bool blends = false) {
    cudaTextureDesc made = {{mode, mode, mode}, blends ? cudaFilterModeLinear : cudaFilterModePoint};
    made.normalizedCoords = is_normalized, made.borderColor[0] = 100;
    return made;
}

SCENARIO(addressing) {
    auto line = image({4});
    auto wrap = texture(line, sampler(cudaAddressModeWrap, true)), mirror = texture(line, sampler(cudaAddressModeMirror, true));
    auto clamp = texture(line, sampler(cudaAddressModeWrap, false)), border = texture(line, sampler(cudaAddressModeBorder, false, true));
    GIVES(tex1D<float>(wrap, 1.3f), 1);
    GIVES(tex1D<float>(wrap, -0.1f), 3);
    GIVES(tex1D<float>(mirror, 1.3f), 2);
    GIVES(tex1D<float>(mirror, -0.1f), 0);
    GIVES(tex1D<float>(clamp, 2.999f), 2);
    GIVES(tex1D<float>(clamp, 1e30f), 3);
    GIVES(tex1D<float>(clamp, -INFINITY), 0);
    GIVES(tex1D<float>(border, 4), 51.5);
}

SCENARIO(filtering) {
    auto smooth = sampler(cudaAddressModeClamp, false, true);
    auto plane = texture(image({4, 3}), smooth), block = texture(image({4, 3, 2}), smooth);
    GIVES(tex2D<float>(plane, 1.75f, 1), 1.25 + 4 * 0.5);
    GIVES(tex2D<float>(plane, 0.6f, 0), 26 / 256.0);
    GIVES(tex3D<float>(block, 1.75f, 1, 1.25f), 1.25 + 4 * 0.5 + 12 * 0.75);
    GIVES(tex2Dgather<float4>(plane, 2, 1).x, 5);
    GIVES(tex2Dgather<float4>(plane, 2, 1).y, 6);
    GIVES(tex2Dgather<float4>(plane, 2, 1).z, 2);

    cudaResourceDesc pyramid = {cudaResourceTypeMipmappedArray};
    auto format = cudaCreateChannelDesc<float>();
    OK(cudaMallocMipmappedArray(&pyramid.res.mipmap.mipmap, &format, {4, 2}, 9));
    cudaArray_t array;
    for (int level = 0; level < 3; level++) {
        OK(cudaGetMipmappedArrayLevel(&array, pyramid.res.mipmap.mipmap, level));
        upload<float>(array, 100 * level);
    }
    EQUAL(cudaGetMipmappedArrayLevel(&array, pyramid.res.mipmap.mipmap, 3), cudaErrorInvalidValue);
    auto between = sampler(cudaAddressModeClamp, true);
    between.mipmapFilterMode = cudaFilterModeLinear, between.maxMipmapLevelClamp = 9;
    auto levels = texture(pyramid, between);
    GIVES(tex2DLod<float>(levels, 0.9f, 0.9f, 0.25f), 0.75 * 7 + 0.25 * 101);
    GIVES(tex2DLod<float>(levels, 0.9f, 0.9f, 5), 200);
    OK(cudaFreeMipmappedArray(pyramid.res.mipmap.mipmap));
}

SCENARIO(layers) {
    auto lines = texture(image({4, 0, 3}, cudaArrayLayered)), planes = texture(image({4, 2, 3}, cudaArrayLayered));
    GIVES(tex1DLayered<float>(lines, 1, 2), 9);
    GIVES(tex2DLayered<float>(planes, 1, 1, 7), 21);
    auto cube = texture(image({2, 2, 6}, cudaArrayCubemap));
    auto cubes = texture(image({2, 2, 12}, cudaArrayCubemap | cudaArrayLayered));
    // The programming guide's table gives (s, t) for each face.
    GIVES(texCubemap<float>(cube, 2, 1, 1), 0 + 0);
    GIVES(texCubemap<float>(cube, -2, 1, 1), 4 + 1);
    GIVES(texCubemap<float>(cube, 1, 2, 1), 8 + 3);
    GIVES(texCubemap<float>(cube, 1, -2, 1), 12 + 1);
    GIVES(texCubemap<float>(cube, 1, 1, 2), 16 + 1);
    GIVES(texCubemapLayered<float>(cubes, 1, -1, -2, 1), 24 + 20 + 2);
}

SCENARIO(formats) {
    cudaTextureDesc unit = {};
    unit.readMode = cudaReadModeNormalizedFloat;
    auto bytes = image<signed char>({256}, 0, -128);
    auto plain = texture(bytes), scaled = texture(bytes, unit);
    GIVES(tex1D<signed char>(plain, 1), -127);
    GIVES(tex1D<float>(scaled, 0), -1);
    GIVES(tex1D<float>(scaled, 255), 1);

    half *data;
    OK(cudaMallocManaged(&data, 64 * sizeof(half)));
    for (int index = 0; index < 64; index++) data[index] = index;
    cudaResourceDesc flat = {cudaResourceTypeLinear}, pitched = {cudaResourceTypePitch2D};
    flat.res.linear = {data, cudaCreateChannelDescHalf4(), 64};
    pitched.res.pitch2D = {data, cudaCreateChannelDescHalf2(), 3, 2, 32};
    auto fours = texture(flat), twos = texture(pitched);
    GIVES(tex1Dfetch<float4>(fours, 7).w, 31);
    GIVES(tex1Dfetch<float4>(fours, 8).w, 0);
    GIVES(tex2D<float2>(twos, 9, 1).y, 16 + 5);

    cudaTextureObject_t refused;
    auto smooth = sampler(cudaAddressModeClamp, false, true);
    EQUAL(cudaCreateTextureObject(&refused, &bytes, &smooth, nullptr), cudaErrorInvalidFilterSetting);
    EQUAL(cudaCreateTextureObject(&refused, &flat, &unit, nullptr), cudaErrorInvalidNormSetting);
    cudaChannelFormatDesc three = {8, 8, 8, 0, cudaChannelFormatKindSigned};
    EQUAL(cudaMallocArray(&bytes.res.array.array, &three, 4), cudaErrorInvalidChannelDescriptor);
}

SCENARIO(surfaces) {
    auto resource = image<int>({4, 3, 2}, cudaArraySurfaceLoadStore);
    cudaSurfaceObject_t surface;
    OK(cudaCreateSurfaceObject(&surface, &resource));
    GIVES(surf3Dread<int2>(surface, 8, 1, 1).y, 19);
    GIVES(surf3Dread<int>(surface, 16, -1, 1, cudaBoundaryModeClamp), 15);
    GIVES(surf3Dread<int>(surface, 4, 3, 0, cudaBoundaryModeZero), 0);
    GIVES((surf3Dwrite(-1, surface, 16, 0, 0, cudaBoundaryModeZero), surf3Dread<int4>(surface, 0, 0, 0).w), 3);
    GIVES((surf3Dwrite(make_uchar2(1, 2), surface, 6, 2, 0), 0), 0);
    auto view = texture(resource);
    GIVES(tex3D<int>(view, 1, 2, 0) == 0x02010009, 1);
    evaluate<<<1, 1>>>(nullptr, [=] __device__ { return surf3Dread<int>(surface, 0, 0, 2); });
    TRUE(cudaDeviceSynchronize());
}

SCENARIO(destroyed_texture) {
    auto gone = texture(image({4}));
    OK(cudaDestroyTextureObject(gone));
    EQUAL(cudaDestroyTextureObject(gone), cudaErrorInvalidValue);
    evaluate<<<1, 1>>>(nullptr, [=] __device__ { return tex1D<float>(gone, 0); });
    EQUAL(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

SCENARIO(volumes) {
    cudaArray_t array = image<short>({5, 4, 3}).res.array.array, plane = image<short>({5, 4}).res.array.array;
    cudaPitchedPtr block;
    OK(cudaMalloc3D(&block, {6, 3, 2}));
    OK(cudaMemset3D(block, 0xff, {6, 3, 2}));
    cudaMemcpy3DParms in = {array, {3, 1, 1}, {}, nullptr, {2, 1, 0}, block, {2, 2, 2}, cudaMemcpyDeviceToDevice};
    OK(cudaMemcpy3DAsync(&in));
    short host[2][3][3];
    cudaMemcpy3DParms out = {nullptr, {}, block, nullptr, {}, {host, 6, 3, 3}, {6, 3, 2}, cudaMemcpyDeviceToHost};
    OK(cudaMemcpy3D(&out));
    for (int index = 0; index < 18; index++) {
        int x = index % 3, y = index / 3 % 3, z = index / 9;
        EQUAL(host[z][y][x], x && y ? 20 * (z + 1) + 5 * y + x + 2 : -1);
    }
    in.extent.width = 3;
    EQUAL(cudaMemcpy3D(&in), cudaErrorInvalidValue);
    OK(cudaMemcpy2DToArray(plane, 2, 1, host[1][1], 6, 6, 2, cudaMemcpyHostToDevice));
    OK(cudaMemcpy2DFromArray(host, 6, plane, 6, 2, 4, 1, cudaMemcpyDeviceToHost));
    EQUAL(host[0][0][0], 54);
    EQUAL(host[0][0][1], 14);
    OK(cudaFreeArray(array));
    EQUAL(cudaFreeArray(array), cudaErrorInvalidResourceHandle);
}
