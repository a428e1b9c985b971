"""Training what a script has built. Each call of `fit`, and each tracked loop, is a stage of the script's run."""
