"""Says why a model scores as it does, by asking its exported graph about rows whose columns are exchanged."""
