import json
import os
import warnings
from collections import defaultdict

import pytest
import torch
from hypothesis import settings
from support import OPERATORS, cone_beam

import wellposed as wp

if not torch.cuda.is_available():  # the GPU kernels then run in Triton's interpreter
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


torch.manual_seed(0)  # for the models that tests make as they are imported


SWEEP = 6  # cases of one test


def pytest_addoption(parser):
    parser.addoption("--only", choices=["quick", "slow"], help="one of the suite's two parts")


def pytest_collection_modifyitems(config, items):
    """A test that takes seconds is marked slow. A sweep's first case still counts as quick."""
    if (part := config.getoption("only")) is None:
        return
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            cases[item.function].append(item)
    slow = {item for own in cases.values() for item in own[len(own) >= SWEEP :]}
    items[:] = [item for item in items if (item in slow) == (part == "slow")]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_false_alarms():
    """A test that expects a result not to fit says so."""
    with warnings.catch_warnings(action="error", category=wp.FitWarning):
        yield


@pytest.fixture(params=OPERATORS)
def A(request):
    """Each operator in turn."""
    return OPERATORS[request.param]()


@pytest.fixture(params=[*OPERATORS, "cone"])
def any_operator(request):
    """The cone beam too, for a test whose oracle serves volumes."""
    return OPERATORS.get(request.param, cone_beam)()


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder: its JSON if it has any, or else its notes."""
    from wellposed.cli import main

    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(command.split())
        out, notes = capsys.readouterr()
        assert stopped.value.code == status, notes
        return json.loads(out) if "--json" in command and status != 2 else out + notes

    return run


@pytest.fixture
def refused(run, tmp_path):
    """Check that a command gets one line that names the cause, and changes no file."""

    def files():
        return {
            p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file() and p.suffix != ".pyc"
        }

    def refused(command, cause):
        before = files()
        message = run(command, status=2)
        assert cause in message
        assert message.count("\n") == 1
        assert files() == before

    return refused
