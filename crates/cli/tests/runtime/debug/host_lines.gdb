break values.cu:@host
#= No device code
#= lanescope debug --host
break @between
#= device code
#= lanescope debug --host
break main
#= No device code
run
#! Breakpoint
#= result 3478
