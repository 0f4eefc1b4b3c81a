"""The code in the manual and the examples runs, and what the manual names exists."""

import functools
import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import jax
import matplotlib
import pytest

import phylojax as pj
from phylojax._cli.flags import parser
from phylojax._cli.main import main

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(DOCS.rglob("*.md"))]
FLAG = r"(?<![\w-])--[a-z][a-z-]*"


def text_of(page):
    return page.read_text(encoding="utf-8")


def snippets(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL))


def commands(page):
    lines = (shlex.split(line, comments=True) for line in snippets(page, "sh").splitlines())
    return [words[1:] for words in lines if words[:1] == ["phylojax"]]


def pages_with(content):
    return [pytest.param(page, id=page.name) for page in filter(content, PAGES)]


def flags():
    (subcommands,) = parser()._subparsers._group_actions
    actions = (action for own in subcommands.choices.values() for action in own._actions)
    return {flag for action in actions for flag in action.option_strings if flag[1] == "-"}


@pytest.mark.quick("README|getting-started")
@pytest.mark.parametrize("page", pages_with(lambda page: snippets(page, "python")))
def test_the_snippets_run_and_print_what_their_comments_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    code = snippets(page, "python")
    with jax.numpy_rank_promotion("allow"):
        exec(compile(code, str(page), "exec"), {"__name__": __name__})
    printed = capsys.readouterr().out
    promised = re.findall(r"(?m)^(?:print\(.*)?\)  # (.*)", code)
    assert promised
    assert [text for text in promised if text.removesuffix("...") not in printed] == []


@pytest.mark.parametrize("page", pages_with(commands))
def test_the_commands_parse_and_those_on_the_primates_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("primates.fasta", "primates.nwk"):
        shutil.copy(pj.example_path(name), name)
    for arguments in commands(page):
        options = parser().parse_args(arguments)
        if options.alignment == "primates.fasta":
            assert main(arguments) == 0
            assert not options.output or pj.read_tree(options.output).names


@pytest.mark.long("dating")
@pytest.mark.quick("gradients")
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_the_examples_run(script, capsys):
    with jax.numpy_rank_promotion("allow"):
        runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed)
    assert "nan" not in printed


def test_the_reference_has_each_public_name_once():
    public = [
        f"{module.__name__}.{name}"
        for module in (pj, pj.bayes, pj.dp, pj.plot)
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    ]
    pages = "".join(map(text_of, DOCS.glob("reference/*.md")))
    assert sorted(re.findall(r"(?m)^::: (\S+)", pages)) == sorted(public)


def test_the_names_and_keywords_in_the_prose_exist():
    for page in PAGES:
        for path, arguments in re.findall(r"`pj\.([\w.]+)(?:\(([^()`]*)\))?", text_of(page)):
            named = functools.reduce(getattr, path.split("."), pj)
            if keywords := re.findall(r"(\w+)=", arguments):
                function = named.__init__ if inspect.isclass(named) else named
                known = inspect.signature(function).parameters
                assert set(keywords) <= set(known), f"{page.name} has {path}({arguments})"


def test_the_page_on_the_command_line_has_every_flag_and_no_other():
    assert set(re.findall(FLAG, text_of(DOCS / "command-line.md"))) == flags()


def test_the_options_of_other_programs_map_to_flags_that_exist():
    ours = re.findall(r"(?m)^\|[^|]*\|(.*)", text_of(DOCS / "other-programs.md"))
    assert set() < set(re.findall(FLAG, " ".join(ours))) <= flags()


def test_the_make_targets_exist():
    named = re.findall(r"(?m)(?:^|`)make ([a-z-]+)(?=`| +#| ARGS|$)", "".join(map(text_of, PAGES)))
    assert set() < set(named) <= set(re.findall(r"(?m)^([a-z-]+):", text_of(ROOT / "Makefile")))


def test_the_files_that_the_architecture_names_exist():
    paths = [x.as_posix() for folder in ("phylojax", "tests") for x in (ROOT / folder).rglob("*")]
    named = re.findall(r"`([\w/]+(?:\.py|\.h|/))`", text_of(DOCS / "architecture.md"))
    known = "\n".join([*paths, ROOT.joinpath("phylojax").as_posix(), str(ROOT / "tests"), ""])
    assert [name for name in named if f"/{name.rstrip('/')}\n" not in known] == []


def test_every_example_is_listed():
    examples = {x.name for x in ROOT.glob("examples/*") if x.suffix in (".py", ".ipynb", ".slurm")}
    assert set(re.findall(r"\.\./examples/([\w.]+)", text_of(DOCS / "examples.md"))) == examples


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\(([^):#]+)[)#]", text_of(page)):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
