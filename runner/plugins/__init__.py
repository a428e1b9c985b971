"""Finding and loading components: the registry, their signatures, and snapshots of the user's code."""
