"""CatBoost, and its models as TensorFlow ops."""
