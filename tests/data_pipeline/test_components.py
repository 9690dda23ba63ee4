import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.components import connected_groups


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=20))
def test_groups_are_those_of_the_transitive_closure(edges):
    first, second = np.array(edges, int).reshape(-1, 2).T
    linked = np.zeros((21, 21), bool)
    linked[first, second] = linked[second, first] = linked[first, first] = linked[second, second] = True
    wanted = {tuple(np.flatnonzero(row)) for row in np.linalg.matrix_power(linked, 32) if row.any()}
    assert sorted(map(tuple, connected_groups(first, second))) == sorted(wanted)
