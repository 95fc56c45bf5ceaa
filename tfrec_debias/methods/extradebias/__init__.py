"""ExtraDebias (Xiao et al., SIGIR 2026): the default recipe with its parts, and the form that the paper gives."""
