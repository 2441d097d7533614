width: 32
