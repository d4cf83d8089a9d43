import functools

import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Returns the folder of a family's tiny model. Tests must not change it."""
    from tests.pretrained import families

    root = tmp_path_factory.mktemp("pretrained")

    @functools.cache
    def folder_of(family):
        families.make(family, root / family)
        return root / family

    return folder_of
