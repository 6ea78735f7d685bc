import re
from pathlib import Path

import boltzsim

LAYERS = [
    "_version core",
    *("models", "fingerprints checkpoints", "kernels", "samplers", "exact", "estimates", "learning", "io"),
    "scans plots interop cli __init__ __main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
PACKAGE = Path(boltzsim.__file__).parent
SOURCES = {path.relative_to(PACKAGE).with_suffix(""): path.read_text() for path in PACKAGE.rglob("*.py")}


def test_each_layer_imports_only_from_those_above_it():
    for path, source in SOURCES.items():
        imported = re.findall(r"from boltzsim(?:\.| import )(\w+)", source)
        assert not [name for name in imported if RANK[name] > RANK[path.parts[0]]], path


def test_only_kernels_use_numba():
    users = {path.parts[0] for path, source in SOURCES.items() if re.search(r"(from|import) numba", source)}
    assert users == {"kernels"}
