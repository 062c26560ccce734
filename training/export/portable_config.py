"""What transformers 4 needs in a `config.json` that transformers 5 wrote. Importing this loads no torch."""

from typing import Any

_MODERNBERT_DEFAULTS = {"global_rope_theta": 160_000, "local_rope_theta": 10_000, "global_attn_every_n_layers": 3}


def missing_for_transformers_4(config: dict[str, Any]) -> dict[str, Any]:
    """Version 4 ignores ModernBERT's `rope_parameters` and `layer_types`, and would silently use its own defaults."""
    if config.get("model_type") != "modernbert" or "rope_parameters" not in config:
        return {}
    rope, layers = config["rope_parameters"], config["layer_types"]
    values = {
        "global_rope_theta": rope["full_attention"]["rope_theta"],
        "local_rope_theta": rope["sliding_attention"]["rope_theta"],
        "global_attn_every_n_layers": next(
            (number for number, kind in enumerate(layers) if number and kind == "full_attention"), max(3, len(layers))
        ),
    }
    return {
        name: value
        for name, value in values.items()
        if name not in config and value != _MODERNBERT_DEFAULTS[name]  # a default needs no entry
    }
