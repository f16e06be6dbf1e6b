"""What can be wrong between an NVIDIA card and the libraries, and the cure. Imports neither JAX nor PyTorch."""

import os
from pathlib import Path

_DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvidia0", "/usr/lib/wsl/lib/libcuda.so.1")
_SHARED_PATHS = ("nvidia-cudnn", "nvidia-nccl", "nvidia-nvshmem")  # Each installs the same files for both CUDAs.
_RECIPES = 'docs/install.md has a recipe for each CUDA, such as `pip install ".[cuda13]"`'


def has_gpu() -> bool:
    return any(Path(file).exists() for file in _DEVICE_FILES)


def guard_against_missing_driver() -> None:
    """Without a driver, as on a login node, JAX's CUDA plugin crashes while it checks its libraries' versions."""
    if not has_gpu():
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")


def cuda_clash() -> str | None:
    """A warning, if packages of CUDA 12 and of CUDA 13 have overwritten each other."""
    both = [f"{name}-cu12 and -cu13" for name in _SHARED_PATHS if all(_installed(f"{name}-cu{n}") for n in (12, 13))]
    if not both:
        return None
    return (
        f"Two CUDAs are installed, and these have overwritten each other's files: {'; '.join(both)}. JAX or PyTorch "
        f"may crash or stay on the CPU. Make a new environment with one CUDA: {_RECIPES}"
    )


def unused_by_jax() -> str | None:
    """For a search that runs on the CPU: a warning, if the machine has a GPU."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return _unused("search", f"JAX_PLATFORMS is {platforms!r}. Unset it")
    if not any(_installed(f"jax-cuda{n}-plugin") for n in (12, 13)):
        return _unused("search", f"JAX is installed without CUDA; {_RECIPES}")
    return _unused("search", f"JAX's CUDA plugin did not start, and `jax.devices()` prints why; {_RECIPES}")


def unused_by_torch(cuda: str | None) -> str | None:
    """As `unused_by_jax`, for a judge whose PyTorch is built for this version of CUDA."""
    cause = f"is built for CUDA {cuda}, which the driver may be too old for" if cuda else "is built without CUDA"
    return _unused("judge", f"its PyTorch {cause}; {_RECIPES}")


def _unused(who: str, cause: str) -> str | None:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        cause = f"CUDA_VISIBLE_DEVICES is {visible!r}. Unset it"
    return f"This machine has an NVIDIA GPU, but the {who} runs on the CPU: {cause}." if has_gpu() else None


def _installed(package: str) -> bool:
    import importlib.metadata  # It is slow to import, and every `import coevo_jax` comes through this module.

    return any(importlib.metadata.distributions(name=package))
