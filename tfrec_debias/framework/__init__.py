"""What methods are written with: the problem that a recipe is given, and the networks that it can ask for."""
