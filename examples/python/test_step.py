import numpy as np


def test_a_step_is_steady(steady):
    best_rows = []

    def step():
        scores = np.random.rand(64, 64)
        best_rows.append(scores[0])

    steady(step)
