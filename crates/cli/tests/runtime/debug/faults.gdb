run fail
#= out-of-bounds read of 4 bytes
#= "block (0,0,0) thread (3,0,0)" received signal SIGSEGV
#= // gather
print at
#= = 9
tbreak @gather
reverse-continue
set var at = 0
continue
#= Assertion `value != 0 || threadIdx.x < 2` failed.
#= "block (0,0,0) thread (2,0,0)" received signal SIGABRT
backtrace
#= gather
#= threads.cu:@insist
continue
#= cudaErrorAssert
#= exited normally
run no_such_scenario
#= terminated with signal SIGABRT
