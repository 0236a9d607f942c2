"""Models that `transformers` saved, in a folder or on the Hugging Face hub."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxcar.contract.errors import BoxcarError, InvalidInputError
from boxcar.contract.yaml_file import read_small_file

DEFAULT_MODEL = "facebook/detr-resnet-50"
CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
WEIGHTS, SHARDS = "model.safetensors", "model.safetensors.index.json"
_NAME = re.compile(r"(hf://)?(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w.-]*))?", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]*$", re.IGNORECASE)


def is_model_folder(path: Path) -> bool:
    return (path / CONFIG).is_file()


def is_repository(source: str | os.PathLike[str]) -> bool:
    """Any other folder that is given as a model is taken for a built one."""
    path = Path(source).expanduser()
    return path.is_dir() and not is_model_folder(path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        keys = json.loads(read_small_file(path))
    except (ValueError, RecursionError):
        keys = None
    if not isinstance(keys, dict):
        raise InvalidInputError(f"{path} is not a JSON object. Save the model again with `save_pretrained`.")
    return keys


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """A folder, or a repository of the hub."""
    is_local: bool
    revision: str | None = None

    @classmethod
    def named(cls, source: str) -> "Checkpoint | None":
        """None for a source of any other kind."""
        path = Path(source).expanduser()
        if source and is_model_folder(path):
            return cls(str(path), is_local=True)
        address = _NAME.fullmatch(source)
        if not address or path.exists() or (_FILE_SUFFIX.search(source) and not address[1]):
            return None
        return cls(address["repo"], is_local=False, revision=address["revision"])

    def file(self, name: str) -> Path | None:
        if self.is_local:
            return path if (path := Path(self.name, name)).is_file() else None
        import huggingface_hub
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        try:
            return Path(huggingface_hub.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # The hub's client lets the errors of its several transports through.
            if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
                return None
            raise BoxcarError(
                f"{self.name} is no file or folder here, and Boxcar could not download {name} of that name "
                "from the Hugging Face hub. Check the name and the network, and set HF_TOKEN for a private "
                f"model or HF_ENDPOINT for a mirror. The hub said: {' '.join(str(error).split()):.200}"
            ) from error

    def settings(self, name: str) -> dict[str, Any] | None:
        return read_json(path) if (path := self.file(name)) else None

    def weight_files(self) -> list[Path]:
        """Empty if any is missing."""
        if whole := self.file(WEIGHTS):
            return [whole]
        shards = (self.settings(SHARDS) or {}).get("weight_map")
        names = sorted({Path(str(name)).name for name in shards.values()}) if isinstance(shards, dict) else []
        found = [path for name in names if (path := self.file(name))]
        return found if len(found) == len(names) else []

    def files(self) -> list[Path]:
        """All that an import reads. Only a DETR's weights are read."""
        names = (CONFIG, PROCESSOR, SHARDS) if self.is_local else (CONFIG, PROCESSOR)
        settings = [path for name in names if (path := self.file(name))]
        is_detr = (self.settings(CONFIG) or {}).get("model_type") == "detr"
        return settings + (self.weight_files() if is_detr else [])
