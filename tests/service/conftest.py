import logging

import pytest

from tests.connectors.formats.conftest import registry  # noqa: F401
from tests.service.cluster import Cluster
from tests.service.workers import Group

pytest.register_assert_rewrite("tests.service.recovery_checks")


@pytest.fixture(scope="module")
def cluster(broker):
    with Cluster(broker, "kafka-python") as cluster:
        yield cluster


@pytest.fixture
def group(cluster, caplog):
    caplog.set_level(logging.INFO, "streamer")
    with Group(cluster) as group:
        yield group
