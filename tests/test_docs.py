"""The docs' links, and every example of docs/python.md."""

import re
import shlex
import sys
from pathlib import Path

import jax
import pytest
import tyro

import coevo_jax
from coevo_jax import defences, methods, objectives, run, search
from tests.searches import PHOTO, Executor, change_of, outside, sample

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "notebooks" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs" / "python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", REFERENCE, re.DOTALL)
FILES = {named[1]: example for example in EXAMPLES if (named := re.match(r"# (\w+)\.py\n", example))}
SCRIPTS = [example for example in EXAMPLES if example not in FILES.values()]


@pytest.fixture(scope="module", autouse=True)
def unoptimised():
    """Compiling is most of what these examples cost, here and in the child processes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        jax.config.update("jax_disable_most_optimizations", True)
        yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("example", SCRIPTS, ids=range(len(SCRIPTS)))
def test_the_python_examples_run(example, tiny_owlvit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(example.replace('"owlvit"', repr(str(tiny_owlvit))), {})
    printed = capsys.readouterr().out
    assert re.search(r"\(\d+, \d+, 3\)", printed)
    assert all(promised in printed for promised in re.findall(r"print.*  # (\(.*)", example))


@pytest.mark.parametrize("module", FILES)
def test_an_own_method_fits_30_lines_and_searches_as_its_command_says(module, executor, tmp_path, monkeypatch):
    assert len(FILES[module].splitlines()) <= 30
    (tmp_path / f"{module}.py").write_text(FILES[module])
    monkeypatch.syspath_prepend(tmp_path)
    (words,) = re.findall(rf"python -m coevo_jax.run (--method {module}:.*)", REFERENCE)
    small = ["--steps", "4", "--population", "3", "--text-steps", "0", "--epsilon", "8/255", "--recompute", "box"]
    settings = tyro.cli(run.Arguments, args=[*shlex.split(words, comments=True), *small]).checked()

    method, tiny = methods.build(settings), executor()
    model, tokenizer = (method.encoder(), None) if method.encoder else (tiny.model, tiny.tokenizer)
    changed, log = Executor(model, tokenizer, settings, jax.devices()[:1]).search(sample(), PHOTO)
    del sys.modules[module]
    assert log.fitness > log.clean_fitness
    assert 0 < change_of(changed, PHOTO).max() <= 8
    assert not outside(change_of(changed, PHOTO), sample().box).any()


def test_the_defences_of_the_docs_apply(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "defences.md").read_text()
    (tmp_path / "mine.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    named = re.findall(r"mine:\S+", page)
    assert len({defences.apply(one, PHOTO).tobytes() for one in named} - {PHOTO.tobytes()}) == len(named) == 3
    del sys.modules["mine"]


@pytest.mark.parametrize("package", [coevo_jax, objectives, search], ids=lambda package: package.__name__)
def test_the_reference_has_every_public_name(package):
    assert all(hasattr(package, name) for name in package.__all__)
    assert [name for name in package.__all__ if not re.search(rf"[`@.]{name}[`(.]", REFERENCE)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
