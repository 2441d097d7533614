"""All the code that uses TensorBoard's internals, which may change with each of its releases."""
