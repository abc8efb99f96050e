import pytest

pytest.register_assert_rewrite("bq_platform_tests.rig")
