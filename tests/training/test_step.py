import sys
from pathlib import Path

import numpy as np
from helpers import run_process


def test_c22_any_number_of_devices_gives_the_same_losses_and_gradients(tmp_path):
    found = {}
    for count in (1, 2, 8):
        path = tmp_path / f"{count}.npz"
        run_process(
            sys.executable,
            Path(__file__).with_name("gradients.py"),
            path,
            devices=count,
            check=True,
        )
        found[count] = dict(np.load(path))
        assert found[count].pop("devices") == count

    for name, expected in found[1].items():
        assert np.abs(expected).max() > 0
        for count in (2, 8):
            np.testing.assert_allclose(
                found[count][name], expected, atol=1e-5 * max(1, 5 * np.abs(expected).max())
            )
