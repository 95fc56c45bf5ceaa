"""From trained networks to a checked SavedModel, and from there to a server and its clients."""
