"""`runner.fit`: training a script's own compiled model, with the arguments of `keras.Model.fit`."""
