"""Several processes on one run. The chief runs the loop, and the others repeat its calls to the engine.

Gradients travel through tf.distribute. This package has the small talk beside that, on a connection of its own, which
also shows at once that a worker is gone: a collective would wait for it for ever.
"""
