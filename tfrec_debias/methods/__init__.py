"""Each method is a short recipe of stages. `registry.learn` runs the one that a config names."""
