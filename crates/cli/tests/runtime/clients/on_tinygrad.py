"""tinygrad: a product of matrices."""

from tinygrad import Device, Tensor

matrix = Tensor([[1.0, 2.0], [3.0, 4.0]])
assert Device.DEFAULT == "CUDA" and (matrix @ matrix).tolist() == [[7, 10], [15, 22]]
print("OK")
