source printers.py
break @ready if threadIdx.x == 3
run
#= "block (0,0,0) thread (3,0,0)" hit Breakpoint 1, show (
print t
#= = 3
print odd
#= = true
print letter
#= = 100 'd'
print half
#= = 1.5
print colour
#= = shapes::Colour::Green
print stack
#= = 1 of 2 shapes::Point = {[0] = {x = 2, y = 3}}
print circle
#= = {<shapes::Named> = {name = 0x
#= "ring"}, centre = {x = 1, y = 2}, filled = 1, layer = 9}
whatis cell
#= type = other::Point
whatis box.lid
#= type = shapes::Box<unsigned long, (shapes::Corner)1>::Lid
print origin
#= = {x = 1, y = 2}
print tile
#= = {0, 10, 20, 30, 40, 50, 60, 70}
print ((short *) spare)[2]
#= = -2
print *neighbour
#= = 40
print weights
#= = {0.5, 0.25, 0.125}
print counter + total + stack.items[0].y * sizeof(shapes::Point)
#= = 42
print blockDim
#= = {x = 8, y = 1, z = 1}
cuda print t * 2; letter
#= Lane  ThreadIdx  t * 2  letter
#= *  3     (3,0,0)    6      100 'd'
#= 7     (7,0,0)    14     104 'h'
set var scale = 1000
set var product = 2
set var *neighbour = 0
next
print out[3]
#= = 2114
