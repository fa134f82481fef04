// When, and in what order, device output appears.
#include <unistd.h>

#include "scenario.h"

__global__ void say(int number) { printf("device %d %s %.1f\n", number, "of", 2.5); }

// Early blocks work longest, so they would finish last if nothing ordered the output.
__global__ void count(int lines) {
    for (volatile int delay = 0; delay < 2000 / (blockIdx.x + 1); delay = delay + 1) {}
    for (int line = 0; line < lines; line++) printf("%d %d %d\n", blockIdx.x, line, threadIdx.x);
}

SCENARIO(interleaved) {
    puts("host 1");
    say<<<1, 1>>>(1);
    usleep(50000);
    puts("host 2");
    OK(cudaDeviceSynchronize());
    puts("host 3");
    say<<<1, 1>>>(2);
}

SCENARIO(ordered) {
    count<<<64, 1>>>(3);
    OK(cudaDeviceSynchronize());
}

SCENARIO(flood) {
    count<<<2, 250>>>(2000);
    OK(cudaDeviceSynchronize());
    // Holding the 11 MB of text would show in the process's peak size.
    long peak_kib = 0;
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        sscanf(line, "VmHWM: %ld", &peak_kib);
    TRUE(peak_kib > 0 && peak_kib < 40 << 10);
}

__global__ void row() {
    printf("row %d:", threadIdx.y);
    printf(" %d\nnext\n", blockIdx.x);
}

SCENARIO(rows) {
    row<<<4, dim3(1, 2)>>>();
    OK(cudaDeviceSynchronize());
}

#pragma nv_diag_suppress 181, 224
#define EIGHT(x) x, x, x, x, x, x, x, x

__global__ void careless(int one) {
    printf("fine %d %lld %f %s\n", one, 2LL * one, 3.0f * one, one ? "four" : "");
    printf("few %d %.0s\n", one);
    printf("narrow %lld\n", one);
    printf("none %d\n");
    printf("wide %u %u\n", 7ULL * one, 8ULL * one);
    printf("paired %lld\n", one, one);
    printf("%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d%d\n", EIGHT(one), EIGHT(2), EIGHT(3), EIGHT(4), 5);
}

SCENARIO(hazards) {
    for (int launch = 0; launch < 2; launch++) careless<<<2, 2>>>(1);
    OK(cudaDeviceSynchronize());
}

SCENARIO(overflow) {
    OK(cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 4096));
    for (int launch = 0; launch < 3; launch++) count<<<1, 1>>>(400);
    OK(cudaDeviceSynchronize());
    fputs("within the limit\n", stderr);
    for (int launch = 0; launch < 2; launch++) count<<<2, 1>>>(400);
    OK(cudaDeviceSynchronize());
}
