"""The optional dependencies, which `pyproject.toml` lists under the same names."""

from importlib.util import find_spec

from bert_core.errors import UserError

MODULES = {
    "documents": ["resiliparse", "pypdfium2", "docx"],
    "fp8": ["torchao"],
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "mlflow": ["mlflow"],
    "wandb": ["wandb"],
}


def require_extra(extra: str, purpose: str) -> None:
    """Says how to install the extra if it is missing. `purpose` is what needs it, as the subject of a sentence."""
    if missing := [module for module in MODULES[extra] if not find_spec(module)]:
        raise UserError(f"{purpose} needs {' and '.join(missing)}: pip install 'bert-pipeline[{extra}]'.")
