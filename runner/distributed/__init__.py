"""Several processes on one run. The chief runs the loop, and the other workers repeat its calls to the engine.

Gradients travel through tf.distribute. Everything else goes over a control connection of its own, which also shows at
once that a worker is gone: a collective operation would wait for it for ever.
"""
