"""Two parts must stay valid on older Pythons. Every file that they import needs ruff's target for that Python."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TARGETS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
BENCH = ["coevo_jax.__init__", "coevo_jax.bench", "coevo_jax.check_accelerator"]
UNIFIEDIO2 = ["coevo_jax.support.child", "coevo_jax.bridges.unifiedio2_model"]


def files_of(module):
    """Its own and those of the packages above it. The bridges' children never run the top one."""
    parts = module.split(".")
    stems = [Path(*parts[:depth]) for depth in range(2, len(parts) + 1)]
    return [
        file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if (ROOT / file).exists()
    ]


def imported(modules):
    """The files that the modules import or start as child processes, however indirectly."""
    found, left = set(), list(modules)
    while left:
        for file in set(files_of(left.pop())) - found:
            found.add(file)
            text = re.sub(r"if TYPE_CHECKING:\n(    .*\n)+", "", (ROOT / file).read_text())
            left += re.findall(r'"(coevo_jax\.(?:benchmark|models)[.\w]+):\w+"', text)
            left += [".".join([*file.parent.parts, part]) for part in re.findall(r"{__name__}\.(\w+):", text)]
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("coevo_jax"):
                    left += [f"{node.module}.{alias.name}" for alias in node.names]
    return found


def minor_version(file):
    for pattern, target in TARGETS.items():
        expression = re.escape(pattern).translate(str.maketrans("{,}", "(|)")).replace("\\(", "(").replace("\\)", ")")
        if re.fullmatch(expression.replace("\\*", ".*"), file.as_posix()):
            return int(target.removeprefix("py3"))
    return sys.version_info.minor


@pytest.mark.parametrize(("modules", "minor", "least"), [(BENCH, 12, 50), (UNIFIEDIO2, 10, 6)], ids=["bench", "bridge"])
def test_what_they_import_is_valid_there(modules, minor, least):
    files = sorted(imported(modules))
    assert len(files) >= least
    assert [str(file) for file in files if minor_version(file) > minor] == []
    for file in files:
        ast.parse((ROOT / file).read_text(), file, feature_version=(3, minor))
    # Before 3.14 an annotation is evaluated at once, so it cannot name what is defined further down.
    check = [sys.executable, "-m", "ruff", "check", "--isolated", f"--target-version=py3{minor}", "--select=F821"]
    report = subprocess.run([*check, "--output-format=concise", *files], cwd=ROOT, capture_output=True, text=True)
    assert report.stdout and not re.findall(r".*Undefined name `[A-Z_].*", report.stdout)  # Lower case: array shapes.
