import ast
import dataclasses
import inspect
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import phylojax as pj
from phylojax._cli import flags
from phylojax._data import alphabets
from phylojax._fit.fit import LINKS

PACKAGE = Path(pj.__file__).parent
LAYERS = [
    "_util",
    "_data",
    "_trees",
    "_models",
    "_io",
    "dp",
    "_engine",
    "_likelihood",
    "_fit",
    "_search",
    "_analysis",
    "bayes",
    "plot",
    "_cli",
    "__main__",
]


def signature(name, function):
    full = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty)
        for p in full.parameters.values()
        if p.name[0] != "_" and p.name != "self"
    ]
    return name + re.sub(r"<jnp\.ufunc '(\w+)'>", r"jnp.\1", str(inspect.Signature(bare)))


def interface():
    yield from names_in(pj, "")
    commands = flags.parser()._subparsers._group_actions[0].choices
    for name, command in commands.items():
        for action in command._actions:
            yield f"phylojax {name} {' '.join(action.option_strings) or action.metavar}"


def is_ours(kind, member):
    if member.startswith(("pytree_", "tree_flatten", "tree_unflatten")):  # JAX's and numpyro's
        return False
    owners = [x for x in kind.__mro__ if member in vars(x)]
    return not owners or owners[0].__module__.startswith("phylojax")


def names_in(module, prefix):
    for own in sorted(module.__all__):
        name, thing = prefix + own, getattr(module, own)
        if inspect.ismodule(thing):
            yield from names_in(thing, f"{name}.")
            continue
        if inspect.isfunction(thing):
            yield signature(name, thing)
            continue
        if issubclass(thing, Exception):
            yield f"{name}({thing.__base__.__name__})"
            continue
        if issubclass(thing, tuple):
            yield f"{name}({', '.join(thing._fields)})"
            continue
        yield signature(name, thing.__init__)
        fields = (
            [field.name for field in dataclasses.fields(thing)]
            if dataclasses.is_dataclass(thing)
            else []
        )
        for member in sorted({*fields, *dir(thing)}):
            if (member[0] != "_" or member == "__call__") and is_ours(thing, member):
                value = getattr(thing, member, None)
                yield (
                    signature(f"{name}.{member}", value) if callable(value) else f"{name}.{member}"
                )


def test_the_public_interface_is_the_promised_one():
    """Lines may be added to public_interface.txt. Changing one breaks users' programs."""
    promised = Path(__file__).with_name("public_interface.txt").read_text().splitlines()
    assert list(interface()) == promised
    assert {name for name in dir(pj) if name[0] != "_"} == set(pj.__all__)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_folder_imports_only_from_those_above_it():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).with_suffix("").parts[0]
        for name in imports(path):
            if name.partition(".")[0] != "phylojax":
                continue
            if own == "_cli" and name in ("phylojax", "phylojax.__doc__", "phylojax.__version__"):
                continue
            other = name.split(".")[1]
            assert LAYERS.index(other) <= LAYERS.index(own), f"{path} imports {name}"
            assert other != "_engine" or own in ("_engine", "_likelihood"), (
                f"{path} calls an engine"
            )
            assert own != "_engine" or other not in ("_data", "_models", "_io"), (
                f"{path} imports {name}"
            )


def nodes_in(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def test_no_two_classes_have_one_name():
    names = Counter(x.name for x in nodes_in("") if isinstance(x, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("folder", LAYERS[:-1])
def test_a_folder_reads_no_private_field_of_another(folder):
    nodes = list(nodes_in(folder))
    attributes = [x for x in nodes if isinstance(x, ast.Attribute)]
    own = {x.name for x in nodes if isinstance(x, ast.FunctionDef)}
    own |= {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    own |= {x.attr for x in attributes if isinstance(x.ctx, ast.Store)}
    own |= {"_asdict", "_fields", "_make", "_replace", "_exit", "_getframe"}  # Python's
    own |= {"_columns"}  # of every table
    assert {x.attr for x in attributes if re.match("_[a-z]", x.attr)} - own == set()


def in_a_new_process(program, **variables):
    environment = {name: x for name, x in os.environ.items() if name != "JAX_ENABLE_X64"}
    command = [sys.executable, "-c", f"import sys; {program}"]
    return subprocess.check_output(command, env=environment | variables, text=True)


def test_a_numpyro_that_another_library_loads_lazily_is_whole():
    program = (
        "from importlib import util; spec = util.find_spec('numpyro'); "
        "spec.loader = util.LazyLoader(spec.loader); "
        "numpyro = sys.modules['numpyro'] = util.module_from_spec(spec); "
        "spec.loader.exec_module(numpyro); "
        "import phylojax as pj; pj.bayes; "
        "print(numpyro.handlers.trace(numpyro.factor).get_trace('x', 2.0)['x']['fn'].log_factor)"
    )
    assert float(in_a_new_process(program)) == 2


def test_heavy_libraries_load_on_use():
    names = "[getattr(pj, x) for x in pj.__all__ if x != 'bayes']"
    loaded = in_a_new_process(f"import phylojax as pj; {names}; print(*sys.modules)").split()
    heavy = "numpyro optax matplotlib arviz pandas Bio dendropy scipy.optimize scipy.stats"
    assert set(heavy.split()).isdisjoint(loaded)


def test_help_needs_no_jax_and_has_an_example_of_each_command():
    program = "from phylojax._cli.flags import parser; parser().print_help(); print(*sys.modules)"
    *lines, loaded = in_a_new_process(program).splitlines()
    assert {"jax", "numpy"}.isdisjoint(loaded.split())
    examples = [shlex.split(line)[1:] for line in lines if line.startswith("  phylojax ")]
    assert [flags.parser().parse_args(x).command for x in examples] == list(flags.COMMANDS)


def test_help_lists_the_choices_that_there_are():
    helps = {
        x.dest: x.help for x in flags.parser()._subparsers._group_actions[0].choices["fit"]._actions
    }
    assert ", ".join(alphabets.NAMES) in helps["alphabet"]
    assert ", ".join(LINKS) in helps["branch_lengths"]


@pytest.mark.parametrize(
    ("imports", "variables", "expected"),
    [
        ("phylojax, jax", {}, "True"),
        ("jax, phylojax", {}, "True"),
        ("phylojax, jax", {"JAX_ENABLE_X64": "0"}, "False"),
    ],
)
def test_importing_turns_on_64_bits_unless_told_not_to(imports, variables, expected):
    program = f"import {imports}; print(jax.config.jax_enable_x64)"
    assert in_a_new_process(program, **variables).strip() == expected


def test_other_programs_do_not_inherit_the_64_bits():
    program = "import os, phylojax as pj; print(pj.K80().kappa.dtype, os.getenv('JAX_ENABLE_X64'))"
    assert in_a_new_process(program).split() == ["float64", "None"]
