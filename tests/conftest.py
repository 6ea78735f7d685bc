import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public benchmark files."""
    folder = os.environ.get("BOLTZSIM_TEST_DATA")
    if not folder:
        pytest.skip("BOLTZSIM_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def force_kernel(monkeypatch):
    """Call it with a layout's name to have the samplers use that one, whatever it costs."""
    from boltzsim.kernels.sweeps import registry

    cheapest, kinds = registry.cheapest, registry.LAYOUTS | registry.CLUSTER_LAYOUTS

    def force(name):
        monkeypatch.setattr(registry, "cheapest", lambda *arguments: (kinds[name], cheapest(*arguments)[1]))

    return force
