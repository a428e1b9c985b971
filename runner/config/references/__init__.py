"""References in a config, such as `${a.b}` and `${env:NAME}`: their syntax, their values and their expansion."""
