defaults:
  - model: small
  - _self_

seed: 0
epochs: 10
optim:
  lr: 0.01
  batch_size: 64
