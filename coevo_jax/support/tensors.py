"""Strict loading of weights. It also runs under the bridges' older versions of PyTorch."""

import contextlib
import json
import pickle
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from coevo_jax.errors import InputError
from coevo_jax.support.accelerators import unused_by_torch
from coevo_jax.support.child import tell

Tensors = dict[str, torch.Tensor]
_NAMES_SHOWN = 5
_ADAPTER = re.compile(r"(^|[._])lora([._]|$)|\.(base_layer|modules_to_save)\.", re.IGNORECASE)


def judging_device() -> str:
    """CUDA with TF32 turned off where there is a GPU, or else the CPU."""
    if not torch.cuda.is_available():
        tell(unused_by_torch(torch.version.cuda))
        return "cpu"
    built_for = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built_for, default=0):
        tell(f"This GPU is older than PyTorch {torch.__version__} supports, so the judge runs on the CPU.")
        return "cpu"
    # By default cuDNN rounds float32 inputs to 10 bits of mantissa, which blurs a change of one grey level.
    if torch.__version__ >= "2.9":
        torch.backends.cudnn.conv.fp32_precision = torch.backends.cuda.matmul.fp32_precision = "ieee"
    else:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return "cuda"


@contextlib.contextmanager
def reading(what: Path | str) -> Iterator[None]:
    """Report a file that a library cannot read as bad input. Those libraries raise errors of many kinds."""
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        if "allocate memory" in cause:  # PyTorch reports a lack of memory as a plain RuntimeError.
            raise MemoryError(cause) from None
        raise InputError(f"{what} is damaged ({cause}). Delete it, and download or copy it again") from None


def read_tensors(path: Path) -> Tensors:
    """The tensors of a weight file, or of all the shards that an index names."""
    files = [path]
    if path.suffix == ".json":
        with reading(path):
            files = [path.parent / name for name in sorted(set(json.loads(path.read_bytes())["weight_map"].values()))]
    return {name: tensor for file in files for name, tensor in _read_file(file).items()}


def adapter_names(tensors: Tensors) -> list[str]:
    """The tensors that belong to an adapter, such as LoRA, that was saved without being merged."""
    return sorted(filter(_ADAPTER.search, tensors))


def _read_file(path: Path) -> Tensors:
    """A pickle is read for tensors only, so nothing in it runs."""
    with reading(path):
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        if torch.__version__ < "2.6":  # CVE-2025-32434
            raise InputError(
                f"torch {torch.__version__} could run code that is hidden in {path}: "
                "install torch 2.6 or later in the judge's Python, or give the weights as model.safetensors"
            )
        try:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            tensors = None
    if not isinstance(tensors, dict) or not all(isinstance(value, torch.Tensor) for value in tensors.values()):
        raise InputError(f"{path} is damaged or holds more than named tensors: give the weights as model.safetensors")
    return tensors


def refuse(path: Path, **faults: Iterable[str]) -> None:
    """Name the tensors of the weight file `path` that have each fault, if any has."""
    parts = [
        f"{len(names)} {fault.replace('_', '-')} ({'; '.join(names[:_NAMES_SHOWN])}"
        + ("; ...)" if len(names) > _NAMES_SHOWN else ")")
        for fault, found in faults.items()
        if (names := sorted(found))
    ]
    if parts:
        raise InputError(f"the tensors of {path} do not make the model of its config.json: {', '.join(parts)}")


def load_weights(model: Any, path: Path, unused: tuple[str, ...] = ()) -> Any:
    """The model with the file's weights, frozen and on its device. Names that end as one of `unused` are passed over.

    The file may hold parts that the model has not, such as other modalities, but no further layers of those it has.
    """
    given = read_tensors(path)
    wanted = {name: tensor for name, tensor in model.state_dict(keep_vars=True).items() if not name.endswith(unused)}
    found = {name: given[name] for name in wanted if name in given}
    filled = {id(wanted[name]) for name in found}  # A file may hold tied weights under one of their names.
    kinds = set(map(_unnumbered, wanted))
    refuse(
        path,
        unmerged_adapter=adapter_names(given),
        missing=[name for name, tensor in wanted.items() if id(tensor) not in filled],
        unexpected=[name for name in given if name not in wanted and _unnumbered(name) in kinds],
        mismatched=[
            f"{name} is {list(tensor.shape)}, not {list(wanted[name].shape)}"
            for name, tensor in found.items()
            if tensor.shape != wanted[name].shape
        ],
        non_finite=[name for name, tensor in found.items() if not tensor.sum(dtype=torch.float32).isfinite()],
    )
    model.load_state_dict(found, strict=False)
    return model.eval().requires_grad_(False).to(judging_device())


def _unnumbered(name: str) -> str:
    return re.sub(r"[0-9]+", "", name)
