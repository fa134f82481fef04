// Reads hipDeviceProp_t through the headers of HIP 6 or later, and prints each field that is not where they put it.
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstring>

static_assert(HIP_VERSION_MAJOR >= 6, "older headers have another layout");

#define EXPECT(condition) \
  if (!(condition)) puts("false: " #condition)
#define EXPECT_ATTRIBUTE(field, name) \
  EXPECT(properties.field != 0 && (long long)properties.field == attribute(hipDeviceAttribute##name))
#define FIND(function) ((decltype(&function))dlsym(library, #function))

int main() {
  void *library = dlopen("libamdhip64.so.6", RTLD_NOW);
  if (!library) {
    puts(dlerror());
    return 1;
  }
  auto attribute = [&](hipDeviceAttribute_t which) {
    int value = 0;
    EXPECT(FIND(hipDeviceGetAttribute)(&value, which, 0) == hipSuccess);
    return value;
  };

  struct {
    hipDeviceProp_t properties;
    unsigned char guard;
  } buffer;
  memset(&buffer, 0xab, sizeof buffer);
  hipDeviceProp_t &properties = buffer.properties;
  EXPECT(FIND(hipGetDevicePropertiesR0600)(&properties, 0) == hipSuccess);
  // The last field is written, and nothing after it.
  EXPECT(properties.asicRevision == 0 && buffer.guard == 0xab);

  EXPECT(!strcmp(properties.name, "lanescope CPU"));
  EXPECT(!memcmp(properties.uuid.bytes, "lanescope-cpu-00", 16));
  EXPECT(properties.totalGlobalMem == 64 << 20);
  EXPECT_ATTRIBUTE(sharedMemPerBlock, MaxSharedMemoryPerBlock);
  EXPECT_ATTRIBUTE(regsPerBlock, MaxRegistersPerBlock);
  EXPECT_ATTRIBUTE(warpSize, WarpSize);
  EXPECT_ATTRIBUTE(memPitch, MaxPitch);
  EXPECT_ATTRIBUTE(maxThreadsPerBlock, MaxThreadsPerBlock);
  EXPECT_ATTRIBUTE(maxThreadsDim[2], MaxBlockDimZ);
  EXPECT_ATTRIBUTE(maxGridSize[0], MaxGridDimX);
  EXPECT_ATTRIBUTE(clockRate, ClockRate);
  EXPECT_ATTRIBUTE(totalConstMem, TotalConstantMemory);
  EXPECT_ATTRIBUTE(major, ComputeCapabilityMajor);
  EXPECT_ATTRIBUTE(texturePitchAlignment, TexturePitchAlignment);
  EXPECT_ATTRIBUTE(multiProcessorCount, MultiprocessorCount);
  EXPECT_ATTRIBUTE(surfaceAlignment, SurfaceAlignment);
  EXPECT_ATTRIBUTE(memoryBusWidth, MemoryBusWidth);
  EXPECT_ATTRIBUTE(l2CacheSize, L2CacheSize);
  EXPECT_ATTRIBUTE(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  EXPECT_ATTRIBUTE(sharedMemPerMultiprocessor, SharedMemPerMultiprocessor);
  EXPECT_ATTRIBUTE(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
  EXPECT_ATTRIBUTE(singleToDoublePrecisionPerfRatio, SingleToDoublePrecisionPerfRatio);
  EXPECT_ATTRIBUTE(sharedMemPerBlockOptin, SharedMemPerBlockOptin);
  EXPECT_ATTRIBUTE(maxBlocksPerMultiProcessor, MaxBlocksPerMultiProcessor);
  EXPECT_ATTRIBUTE(memoryPoolsSupported, MemoryPoolsSupported);

  // AMD's own fields.
  EXPECT(!strcmp(properties.gcnArchName, "gfx1100"));
  EXPECT_ATTRIBUTE(maxSharedMemoryPerMultiProcessor, MaxSharedMemoryPerMultiprocessor);
  EXPECT_ATTRIBUTE(clockInstructionRate, ClockInstructionRate);
  EXPECT(properties.arch.hasDoubles && properties.arch.hasWarpShuffle && properties.arch.has3dGrid);
  EXPECT(!properties.arch.hasFunnelShift && !properties.arch.hasDynamicParallelism);
  puts("OK");
}
