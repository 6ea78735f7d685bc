import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import boltzsim

LAYERS = [
    "_version core",
    *("models", "fingerprints checkpoints", "kernels", "samplers", "exact", "estimates", "optimize", "learning", "io"),
    "scans plots interop cli __init__ __main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
PACKAGE = Path(boltzsim.__file__).parent
SOURCES = {path.relative_to(PACKAGE).with_suffix(""): path.read_text() for path in PACKAGE.rglob("*.py")}


def test_each_layer_imports_only_from_those_above_it():
    for path, source in SOURCES.items():
        imported = re.findall(r"from boltzsim(?:\.| import )(\w+)", source)
        assert not [name for name in imported if RANK[name] > RANK[path.parts[0]]], path


def test_no_two_modules_import_each_other():
    imports = {".".join(path.parts): re.findall(r"from boltzsim\.([\w.]+)", source) for path, source in SOURCES.items()}
    assert len(list(TopologicalSorter(imports).static_order())) >= len(SOURCES)


def test_only_kernels_use_numba():
    users = {path.parts[0] for path, source in SOURCES.items() if re.search(r"(from|import) numba", source)}
    assert users == {"kernels"}


def test_only_kernels_and_the_replicas_know_of_blocks_lanes_and_layouts():
    inner = r"kernels\.simd|kernels\.sweeps\.(block|registry|sparse|dense|bands|tiny|gathered)\b|(?i:\blanes?\b)"
    inner += r"|sweeps\.layout import .*Layout|\.(_layout|_blocks|_spans|_rungs)\b"
    knowing = {
        path.as_posix() for path, source in SOURCES.items() if path.parts[0] != "kernels" and re.search(inner, source)
    }
    assert knowing == {"samplers/replicas"}


def test_each_public_call_lives_in_a_file_with_its_name():
    calls = [getattr(boltzsim, name) for name in boltzsim.__all__ if name.islower()]
    assert len(calls) > 15 and all(call.__module__.endswith(f".{call.__name__}") for call in calls)


def test_every_file_of_the_methods_says_what_it_computes():
    for path, source in SOURCES.items():
        if path.parts[0] in ("samplers", "exact", "estimates"):
            assert ast.get_docstring(ast.parse(source)), path
