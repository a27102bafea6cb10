import pytest

from support.aws import Cloud
from support.member import Member


@pytest.fixture
def member(aws: Cloud) -> Member:
    return Member(aws)
