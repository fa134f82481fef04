"""tinygrad: products of matrices, and a sum."""

from tinygrad import Device, Tensor

matrix = Tensor([[1.0, 2.0], [3.0, 4.0]])
assert Device.DEFAULT == "CUDA" and (matrix @ matrix).tolist() == [[7, 10], [15, 22]]
# This reduction addresses shared memory as `local0[0]`.
ones = Tensor.ones(64, 64).contiguous()
assert (ones @ ones).sum().item() == 64**3
print("OK")
