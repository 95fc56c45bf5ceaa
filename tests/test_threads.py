from itertools import count, islice

import pytest

from tfrec_debias._threads import in_threads


def test_results_keep_their_order_and_only_a_few_items_are_read_ahead():
    numbers = count()
    assert list(islice(in_threads(lambda number: number**2, numbers), 20)) == [number**2 for number in range(20)]
    assert next(numbers) <= 25


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda number: 1 / number, [2, 1, 0, 3]))
