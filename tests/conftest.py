import functools
import gc
import logging
import os

import pytest
import torch
from hypothesis import settings
from lightning.fabric.utilities import registry

from tests import parser_cache, toys

_HAS_ACCELERATOR = torch.accelerator.is_available()

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("quick")
logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and so do the processes that they start
torch.set_num_threads(1)
gc.set_threshold(50_000)  # each full collection looks through the libraries' millions of objects
parser_cache.install()
registry.entry_points = functools.cache(registry.entry_points)  # each Trainer would read all packages' metadata
os.fsync = os.fstat  # refuses a closed file too, but does not wait for the disk: only a power cut could tell


def pytest_collection_finish():
    gc.freeze()  # so that later collections, and the exit, pass over all that has been imported


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["LIT_SEQ_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)  # a command leaves it behind, and DDP would seed from it
    if _HAS_ACCELERATOR:
        torch.manual_seed(0)
    else:
        torch.default_generator.manual_seed(0)  # the other formats a traceback for each kind of absent device


@pytest.fixture(scope="session")
def copy_model(_private_cache):
    """A translator that has learned to write its input in capitals. Tests must not change it."""
    torch.manual_seed(0)
    model = toys.translator(dim=32, dropout=0.0)
    toys.trainer(max_steps=250).fit(model, toys.pair_data(1500, batch_tokens=400))
    return model
