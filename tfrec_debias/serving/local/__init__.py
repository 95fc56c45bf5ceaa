"""A small server with TF Serving's interface, for development."""
