"""Settings and recipes, the store and its manifests, errors, backups, and the handle on Ray."""
