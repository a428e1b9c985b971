# Which optimizer, at which rate, reaches 95% on digits soonest? Run it with `runner sweep`.
data: digits
model: {name: mlp, units: [128]}

training:
  epochs: 30
  validate_every_steps: 20     # the target is noticed only at a validation

hooks:
  stop_at_target: {metric: val_accuracy, target: 0.95}
  time_limit: {seconds: 10}    # give up on a slow run
  checkpoint: {keep: 1}

sweep:
  method: grid
  objective: seconds_to_target # or steps_to_target, which doesn't depend on the machine
  seeds: [0, 1, 2]
  parameters:
    optimizer: [{name: adam}, {name: rmsprop}, {name: sgd, momentum: 0.9}]
    optimizer.learning_rate: {min: 1e-3, max: 1, log: true, points: 7}
