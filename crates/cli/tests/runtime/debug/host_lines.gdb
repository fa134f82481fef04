break values.cu:@host
#= No device code
#= lanescope debug --host
break @between
#= has no device code, so breakpoint 2 is disabled
break main
#= No device code
run
#= result 3473
