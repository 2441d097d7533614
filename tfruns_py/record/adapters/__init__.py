"""A file of hooks for each library, which loads only when a script imports that library.

To add one, write its file here, and give it a row below. `../capture/hooks.py` says what a hook is,
and a hook records through its `Recorder`: `scalar` for a point, and `note` for the rest.
"""

#: A package or one of its modules, and the file here that hooks it.
ADAPTERS = {
    "absl": "absl",
    "argparse": "argparse",
    "click": "click",
    "fire": "fire",
    "h5py": "model_files",
    "hydra": "hydra",
    "json": "config_files",
    "jsonargparse": "jsonargparse",
    "keras": "keras",
    "lightgbm": "boosting",
    "lightning": "lightning",
    "mlflow": "mlflow",
    "omegaconf": "omegaconf",
    "optuna": "optuna",
    "pytorch_lightning": "lightning",
    "ruamel": "config_files",
    "safetensors": "model_files",
    "tensorboard": "tensorboard",
    "tensorboardX": "pytorch",
    "tensorflow": "tensorflow",
    "toml": "config_files",
    "tomllib": "config_files",
    "torch": "pytorch",
    "transformers": "transformers",
    "transformers.hf_argparser": "hf_arguments",
    "typer": "click",
    "tyro": "tyro",
    "wandb": "wandb",
    "xgboost": "boosting",
    "yaml": "config_files",
}
