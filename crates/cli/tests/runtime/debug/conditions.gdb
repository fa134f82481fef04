break @scaled if value > 100.2 && blockIdx.x == 1 && value < 101.2
run twice
#= "block (1,0,0) thread (201,0,0)" hit Breakpoint 1
continue
#= "block (1,0,0) thread (202,0,0)" hit Breakpoint 1
reverse-continue
#= "block (1,0,0) thread (201,0,0)" hit Breakpoint 1
delete
break @store if t * 0.5 == 1.5 && blockIdx.x == 2
break @store if blockIdx.x == 2 && t == 300 || blockIdx.x == 4 && tile[t] == 4001
continue
#= "block (2,0,0) thread (3,0,0)" hit Breakpoint 2
continue
#= "block (2,0,0) thread (44,1,0)" hit Breakpoint 3
continue
#= "block (4,0,0) thread (1,0,0)" hit Breakpoint 3
condition 3 threadIdx.x % 32 == 31 && blockIdx.x == 5
continue
#= "block (5,0,0) thread (31,0,0)" hit Breakpoint 3
delete
set $threads = 0
break @fill if $threads++ < 0 && blockIdx.x == 99
tbreak @store if blockIdx.x == 6 && t == 0
continue
print $threads
#= = 512
