"""How training's workers are started, by Ray Train or by torchrun."""
