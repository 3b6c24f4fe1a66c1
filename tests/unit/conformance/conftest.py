"""A failed expectation shows the fields that differ."""

import pytest

pytest.register_assert_rewrite("dialogue")
