"""The parts of `charm` that need no job."""

import pytest

from charmlike import CharmlikeError, charm
from charmlike.options import Options


@pytest.mark.parametrize("size", ["1G", -1, float("nan"), 2**64])
def test_a_wrong_message_memory_is_refused_by_name(size):
    options = Options()
    options.message_memory = 1e9
    with pytest.raises(CharmlikeError, match="message_memory must be a number of bytes"):
        options.message_memory = size
    assert options.message_memory == 1e9


def test_a_pe_that_is_listed_twice_is_in_a_tree_once():
    assert charm.getTopoSubtrees(0, [0, 1, 1, 2]) == [[1], [2]]
