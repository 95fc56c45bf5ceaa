"""The folders that runs and studies write, and the stored models in them."""
