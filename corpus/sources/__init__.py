"""Where text comes from: resolving sources to files, and fetching them."""
