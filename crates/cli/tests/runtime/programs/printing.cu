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
