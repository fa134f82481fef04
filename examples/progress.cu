// Prints through the ring. Try: lanescope run progress.cu && lanescope decode progress.lsp
#define LANESCOPE_PRINT_RING
#include <lanescope/print.h>

__global__ void work() { lanescope::println("x = ", 7 * threadIdx.x); }

int main() {
    lanescope::Ring ring("progress.lsp");
    work<<<2, 4>>>();
}
