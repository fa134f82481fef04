break @freed
run heap
#= cell 5
print *cell
#= Cannot access memory
reverse-next 3
print *cell
#= = 0
continue
#! cell 5
#= "block (0,0,0) thread (0,0,0)" hit Breakpoint 1
reverse-next 2
set var *cell = 6
continue
#= cell 6
continue
#= OK
#= exited normally
delete
break @pass
run wait
#= "block (2,0,0) thread (0,0,0)" hit Breakpoint 2
info cuda blocks
#= (0,0,0)   (0,0,0)      1      running
continue 2
print *turn
#= = 2
reverse-continue
#= "block (1,0,0) thread (0,0,0)" hit Breakpoint 2
print *turn
#= = 1
