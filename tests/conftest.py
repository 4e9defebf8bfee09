import pytest

pytest.register_assert_rewrite("harness")


@pytest.fixture
def space():
    from harness import workspace

    with workspace() as space:
        yield space
