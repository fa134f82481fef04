break @fill
run twice
#= before
#= "block (0,0,0) thread (0,0,0)" hit Breakpoint 1
continue
#= "block (0,0,0) thread (32,0,0)" hit Breakpoint 1
info cuda threads
#= *  (0,0,0)   (0,0,0)    (255,0,0)     256    active  threads.cu:@fill
cuda thread (5,1)
#= warp 8, lane 5, by running forward]
#= // fill
info cuda warps
#= 0     0xffffffff  (0,0,0)   (0,0,0)          at a barrier
#= *  8     0xffffffff  (0,0,0)   (0,1,0)          active
next 3
print value
#= = 250
cuda block 3
#= by running forward
print value
#= = 3250
info cuda blocks
#= (0,0,0)   (2,0,0)      3      finished
#= *  (3,0,0)   (3,0,0)      1      running
#= (4,0,0)   (7,0,0)      4      pending
cuda block 1 thread 9
#= by running backward
cuda warp 1 lane 2
print value
#= = 1477
cuda thread 256
#= There is no thread (256,0,0): the size is (256,2,1).
delete
set cuda break_on_launch application
continue
#= [Launch of mirror<<<(8,1,1), (256,2,1)>>>]
#= int t =
info cuda kernels
#= *  1       (8,1,1)  (256,2,1)  mirror(int*)
cuda host
#= threads.cu:@second
set cuda break_on_launch none
break @even
run diverge
info cuda lanes
#= 0     (0,0,0)    exited
#= 1     (1,0,0)    ready
#= *  2     (2,0,0)    active  threads.cu:@even
thread 2
next
#= // odd
until @joined
cuda print out[t]
#= <exited>
#= *  1     (1,0,0)    1
#= (2,0,0)    2
delete
start twice
#= [Launch of mirror
continue
#= exited normally
