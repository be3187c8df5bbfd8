"""Each step of the paper, on cases worked by hand."""

import numpy as np
import pytest

from napari_flock import HierarchicalClassifier
from napari_flock.ranking.published import Rules, balanced, child_weights, confidence, entropy, grow, split_score, stops
from napari_flock.ranking.tree import Node


def column(*values):
    return np.array(values, np.float32)[:, None]


def tree(points, marks, **rules):
    return grow(column(*points), np.array(marks), Rules(**rules), np.random.default_rng(0))


def outline(node):
    children = sorted(node.children, key=lambda child: child.centre[0])
    return [outline(child) for child in children] or (node.n_yes, node.n_no)


def test_balancing_cuts_down_the_no_marks_alone():
    marks = np.array([1, 0, 0, -1, 0, 1, 0, -1, 0])
    kept = [balanced(marks, np.random.default_rng(seed)) for seed in range(5)]
    assert all(sorted(marks[rows]) == [-1, -1, 0, 0, 1, 1] for rows in kept)
    assert len({tuple(rows) for rows in kept}) > 1
    assert balanced(np.array([1, 1, 1, 0]), np.random.default_rng(0)).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("n_yes", "n_no", "expected"),
    [(9, 1, True), (1, 9, True), (8, 2, False), (2, 8, False), (2, 2, True), (3, 2, False), (0, 0, True)],
)
def test_equation_1_stops_above_80_percent_or_below_5_marks(n_yes, n_no, expected):
    assert stops(n_yes, n_no, Rules()) == expected


def test_equation_2_is_the_binary_entropy():
    # 1/4 * 2 bits + 3/4 * 0.415 bits
    assert [entropy(*counts) for counts in [(1, 3), (2, 2), (4, 0), (0, 4)]] == pytest.approx([0.811278, 1, 0, 0])


def test_equation_3_takes_the_purest_child_that_has_marks():
    children, marks = np.array([0, 0, 1, 1, 1, 1, 1, 2]), np.array([1, 0, 1, 0, 0, 0, -1, -1])
    assert split_score(children, marks) == pytest.approx(0.811278)


def test_equation_4_takes_the_first_branch_count_with_the_best_child():
    # Two branches give (3, 3) and (1, 1). Three part the first into pure children.
    points, marks = [0, 0, 0, 10, 10, 10, 100, 100], [1, 1, 1, 0, 0, 0, 1, 0]
    assert outline(tree(points, marks)) == [(3, 0), (0, 3), (1, 1)]
    assert outline(tree(points, marks, max_branches=2)) == [[(3, 0), (0, 3)], (1, 1)]


def test_unmarked_images_move_the_split():
    assert outline(tree([0, 4, 10], [1, 1, 0])) == [(2, 0), (0, 1)]
    root = tree([0, 4, 10] + [0] * 20 + [6] * 20, [1, 1, 0] + [-1] * 40)
    assert outline(root) == [(1, 0), (1, 1)]
    assert sorted(child.centre[0] for child in root.children) == pytest.approx([0, 134 / 22])


def test_identical_images_with_opposite_marks_end_the_tree():
    assert outline(tree([5] * 12, [1, 0] * 6)) == (6, 6)


def test_equation_6_weighs_by_inverse_distance():
    # Distances 1 and 3 give 1 and 1/3, so 3/4 and 1/4. A point on a centre has all the weight there.
    np.testing.assert_allclose(child_weights(column(1, 4), column(0, 4)), [[0.75, 0], [0.25, 1]])
    np.testing.assert_allclose(child_weights(column(2), column(2, 2, 9)), [[0.5], [0.5], [0]])


def test_equation_5_sums_the_leaves_by_their_weights():
    def node(centre, n_yes, *children):
        return Node(np.float32([centre]), n_yes, 0, list(children))

    root = node(0, 10, node(0, 2), node(4, 8, node(3, 7), node(9, 1)))
    # At 1: 3/4 * 2/10 + 1/4 * (4/5 * 7/10 + 1/5 * 1/10)
    assert confidence(root, column(1), 10) == pytest.approx([0.295])


def test_the_estimator_ranks_by_equation_5():
    model = HierarchicalClassifier("published").fit(column(0, 0, 4, 4), [1, 1, 0, 0])
    assert model.confidence(column(1, 3, 2)) == pytest.approx([0.75, 0.25, 0.5])
    assert np.argsort(model.decision_function(column(1, 3, 2))).tolist() == [1, 2, 0]
    assert model.predict(column(1, 3)).tolist() == [1, 0]


def test_one_example_ranks_already():
    model = HierarchicalClassifier("published").fit(column(0, 1, 9, 10), [1, -1, -1, -1])
    assert model.confidence(column(2, 8)) == pytest.approx([7.5 / 9, 1.5 / 9])
