watch launches
tbreak @call if blockIdx.x == 1 && t == 6
run twice
watch level
continue
#= thread (6,0,0)" hit Hardware watchpoint 3: level
#= Old value = 6
#= New value = 3
finish
watch tile[400]
continue
#= "block (1,0,0) thread (144,1,0)" hit Hardware watchpoint 4
#= New value = 1400
rwatch tile[400]
continue
#= "block (1,0,0) thread (111,0,0)" hit Hardware read watchpoint 5
delete 3 4 5
advance @loop
watch value
continue
#= Old value = 1400
#= New value = 1401
delete 6
watch out[1024]
continue
#= "block (2,0,0) thread (0,0,0)" hit Hardware watchpoint 7
#= New value = 2514
continue
#= "block (2,0,0) thread (77,0,0)" hit Hardware watchpoint 1: launches
#= New value = 1
reverse-continue
#= Old value = 1
#= New value = 0
delete 1
watch -l out[7]
continue
#= Watchpoint 7 deleted because its kernel has finished
#= "block (0,0,0) thread (7,0,0)" hit Hardware watchpoint 8
#= Old value = -1
#= New value = 507
