"""One action's T or O matrix, resolved far enough to be measured, and then built.

A rule's number is its place in the file, and each cell takes the value of the highest rule that covers it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from marl_envs.pomdp.reader_preamble import ALL

RULE = np.dtype([(name, float) for name in ("row", "column", "value", "stored", "step", "offset")])
"""Sets a column or a cell to `value`, or a whole row s to `value` times stored row `stored + step * s`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """One action's matrix in three layers: whole rows, then whole columns, then single cells."""

    rules: np.ndarray
    stored: csr_array
    row_rule: np.ndarray
    """[rows] the last rule to replace each row."""
    source: np.ndarray
    """[rows] the stored row which that rule copies."""
    column_rule: np.ndarray
    """[columns] the last rule to set each column, or 0."""
    cells: np.ndarray
    """[n] the rules for single cells that nothing overwrites."""

    def _widths(self) -> np.ndarray:
        return self.stored.indptr[self.source + 1] - self.stored.indptr[self.source]

    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the non-zero columns [n], and in how many rows [n] each is still in force."""
        [columns] = (self.rules["value"] * (self.rules["column"] != ALL))[self.column_rule].nonzero()
        if not len(columns):
            return columns, columns
        return columns, np.searchsorted(np.sort(self.row_rule), self.column_rule[columns])

    def cost(self, weights: np.ndarray | None = None) -> tuple[float, int]:
        """Count the non-zeros that `build` will write, each as its column's weight [columns] or as 1.

        Returns:
            The count, and the offset of a rule that has a large share of it.
        """
        if weights is None:
            weights, by_row = np.ones(len(self.column_rule)), self._widths()
        else:
            # Each stored row is read once, however many rows copy it.
            used = np.zeros(self.stored.shape[0], dtype=bool)
            used[self.source] = True
            rows = self.stored[used.nonzero()[0]]
            rows.data[:] = 1.0
            totals = np.zeros(len(used))
            totals[used] = rows @ weights
            by_row = totals[self.source]
        columns, heights = self._columns()
        cells = self.cells[self.rules["value"][self.cells] != 0]
        by_rule = np.bincount(self.row_rule, by_row, minlength=len(self.rules))
        by_rule[self.column_rule[columns]] = weights[columns] * heights
        by_rule[cells] = weights[self.rules["column"][cells].astype(int)]
        return float(by_rule.sum()), int(self.rules["offset"][by_rule.argmax()])

    def row_sizes(self) -> np.ndarray:
        """Return [rows] upper bounds on the non-zeros of each row."""
        columns, _ = self._columns()
        later = len(columns) - np.searchsorted(np.sort(self.column_rule[columns]), self.row_rule)
        cells = self.rules[self.cells]
        single = np.bincount(cells["row"].astype(int), cells["value"] != 0, minlength=len(self.source))
        return np.minimum(self._widths() + later + single, len(self.column_rule))

    def last_rules(self) -> np.ndarray:
        """Return [rows] the last rule that touches each row, as a record."""
        last = np.maximum(self.row_rule, self.column_rule.max())
        np.maximum.at(last, self.rules["row"][self.cells].astype(int), self.cells)
        return self.rules[last]

    def build(self) -> csr_array:
        """Return the matrix [rows, columns], which stores no zeros."""
        matrix = self.stored[self.source]
        widths = np.diff(matrix.indptr)
        matrix.data *= np.repeat(self.rules["value"][self.row_rule], widths)
        if self.column_rule.any():
            matrix.data[self.column_rule[matrix.indices] > np.repeat(self.row_rule, widths)] = 0.0
            columns, heights = self._columns()
            rows = np.argsort(self.row_rule)[ragged_range(heights)]
            values = np.repeat(self.rules["value"][self.column_rule[columns]], heights)
            matrix = matrix + csr_array((values, (rows, np.repeat(columns, heights))), shape=matrix.shape)
        if len(self.cells):
            cells = self.rules[self.cells]
            where = cells["row"].astype(int), cells["column"].astype(int)
            covered = csr_array((np.ones(len(cells)), where), shape=matrix.shape)
            # x - x is exactly 0, so this replaces the cells without rounding.
            matrix = matrix - matrix.multiply(covered) + csr_array((cells["value"], where), matrix.shape)
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return matrix


def ragged_range(lengths: np.ndarray) -> np.ndarray:
    """Return [sum(lengths)]: range(n) for each of the lengths [m], joined."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def last_of_each(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys [m] of [n], sorted, and the last place [m] of each."""
    distinct, from_end = np.unique(keys[::-1], return_index=True)
    return distinct, len(keys) - 1 - from_end


def make_plan(rules: np.ndarray, stored: csr_array, shape: tuple[int, int]) -> Plan:
    """Find which of one action's rules [n] are still in force at the end of the file."""
    row, column, number = rules["row"].astype(int), rules["column"].astype(int), np.arange(len(rules))
    one_row, one_column = row != ALL, column != ALL
    row_rule = np.full(shape[0], number[~one_row & ~one_column].max())
    np.maximum.at(row_rule, row[one_row & ~one_column], number[one_row & ~one_column])
    column_rule = np.zeros(shape[1], dtype=int)
    np.maximum.at(column_rule, column[~one_row & one_column], number[~one_row & one_column])
    cells = number[one_row & one_column]
    cells = cells[last_of_each(row[cells] * shape[1] + column[cells])[1]]
    cells = cells[cells > np.maximum(row_rule[row[cells]], column_rule[column[cells]])]
    first, step = rules["stored"].astype(int), rules["step"].astype(int)
    source = first[row_rule] + step[row_rule] * np.arange(shape[0])
    return Plan(
        rules=rules, stored=stored, row_rule=row_rule, source=source, column_rule=column_rule, cells=cells
    )
