import json
import shlex
from typing import NamedTuple

import pytest

from boltzsim.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        """Strictly: NaN and Infinity are not JSON."""
        assert self.status in (0, 3), self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *paths):
        with pytest.raises(SystemExit) as exit:
            main([*shlex.split(line), *map(str, paths)])
        return Outcome(exit.value.code or 0, *capsys.readouterr())

    return run
