"""The process that TensorBoard runs in."""
