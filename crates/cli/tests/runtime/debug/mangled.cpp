// Types named as nvcc 12 names them in device code.
struct _ZN6shapes5PointE {
    float x, y;
};

struct _ZN6shapes5StackINS_5PointELi2EEE {
    _ZN6shapes5PointE items[2];
    int size;
} stack = {{{1, 2}}, 1};

struct _ZN6shapes5StackIPfLi3EEE {
    float *items[3];
    int size;
};

struct _ZN6shapes5StackINS0_IPfLi3EEELi1EEE {
    _ZN6shapes5StackIPfLi3EEE items[1];
    int size;
} nested = {{}, 1};

// Its members are in a base class.
struct _ZN6shapes5StackIiLi1EEE {
    struct __SO__4Base {
        int items[1], size;
    } __b_4Base;
} derived = {{{7}, 1}};

int main() {}
