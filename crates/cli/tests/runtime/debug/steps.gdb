break midpoint if threadIdx.x == 3
break @ready
run
#= Breakpoint 1, midpoint (
finish
#= Value returned is $1 = {x = 2, y = 3}
step
#= shapes::Stack<shapes::Point, 2>::push (this=0x1
next
#= double half = halve(t);
step
#= halve (number=3)
finish
#= = 1.5
next
#= int product = factorial(4);
break factorial if n == 1 && threadIdx.x == 3
continue
backtrace
#= #0  factorial (n=1)
#= in factorial (n=4)
#= #4
#= in show (
up
finish
#= in factorial (n=3)
#= = 2
delete 3
tbreak @inlined
continue
backtrace
#= #0  triple (once=3)
#= #1  show (
print twice
#= = 6
continue
#= thread (3,0,0)" hit Breakpoint 2
cuda ptx 0
#= => mul.lo.s32
#= 0x00000064  100
#= 0x00000021  33
cuda host
#= main at
#= values.cu:@launch
print halve(1)
#= Cannot call functions
reverse-next
#= product += triple(t);
reverse-next
#= int product = factorial(4);
reverse-step
#= halve (number=3)
reverse-finish
#= double half = halve(t);
reverse-continue
#= Breakpoint 1, midpoint
reverse-continue
#= history
#= void show(
delete
advance @ready
next 2
#= }
next
#= [block (0,0,0) thread (3,0,0) has exited, and the kernel has finished]
reverse-next
#= show (
continue
#= result 3478
#= exited normally
tbreak @call_inlined
run
tbreak @inlined
next
#= Temporary breakpoint
#= triple (once=0)
tbreak @call_inlined
run
next
#= // ready
