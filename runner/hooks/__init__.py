"""Hooks: the base class, the context that they see, the proxies, and the built-in ones."""
