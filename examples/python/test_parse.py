import leakgate
from hypothesis import given
from hypothesis import strategies as st


@given(st.lists(st.integers()))
def test_sorting_keeps_nothing(numbers):
    leakgate.assert_no_leak(lambda: sorted(numbers))
