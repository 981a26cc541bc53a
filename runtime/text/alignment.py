"""The alignment behind letter accuracy, with the costs that the published figures use."""

from typing import NamedTuple

SUBSTITUTION_COST = 10
GAP_COST = 7


class Pair(NamedTuple):
    """One aligned position. An empty `label` is an insertion, an empty `predicted` a deletion."""

    label: str
    predicted: str


def align(label: str, predicted: str) -> list[Pair]:
    """The cheapest way to pair a label's characters with a prediction's, in order."""
    cost = [[GAP_COST * column for column in range(len(predicted) + 1)]]
    for row, wanted in enumerate(label, 1):
        above = cost[-1]
        line = [GAP_COST * row]
        for column, given in enumerate(predicted, 1):
            diagonal = above[column - 1] + (SUBSTITUTION_COST if wanted != given else 0)
            line.append(min(diagonal, above[column] + GAP_COST, line[-1] + GAP_COST))
        cost.append(line)
    pairs = []
    row = len(label)
    column = len(predicted)
    while row or column:  # Ties go to an insertion, then to a deletion.
        if column and cost[row][column] == cost[row][column - 1] + GAP_COST:
            column -= 1
            pairs.append(Pair("", predicted[column]))
        elif row and cost[row][column] == cost[row - 1][column] + GAP_COST:
            row -= 1
            pairs.append(Pair(label[row], ""))
        else:
            row -= 1
            column -= 1
            pairs.append(Pair(label[row], predicted[column]))
    return pairs[::-1]
