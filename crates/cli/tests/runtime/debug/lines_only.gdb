break @halving
run
#= has lines but no variables; build it with -G
backtrace
#= #0  halve () at
#= values.cu:@halving
#= #1  show () at
print threadIdx.x
#= = 0
