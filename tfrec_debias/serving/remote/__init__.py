"""Calls to a model server, over gRPC or REST."""
