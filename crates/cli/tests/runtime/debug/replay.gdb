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
