"""What the other packages build on: settings, the store, backups, errors, events, and the way to run jobs on Ray."""
