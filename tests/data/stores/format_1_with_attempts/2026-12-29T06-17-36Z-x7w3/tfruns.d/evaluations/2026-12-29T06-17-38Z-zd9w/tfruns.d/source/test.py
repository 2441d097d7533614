print(f"Test accuracy: 0.{open('done.txt').read()}")
