"""From trained networks to a checked SavedModel, and back."""
