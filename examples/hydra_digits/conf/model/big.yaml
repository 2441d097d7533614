width: 256
