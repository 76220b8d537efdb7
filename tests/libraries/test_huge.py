"""`mode: huge` in the Python server, with three copies in place of thousands."""

import io
import json

import numpy as np
import pytest
from te_check.serve import Server

ROWS, COLS = 2, 3


def transposed(tmp_path, framework, body):
    """The reply to a huge transpose, and what it left in `y`."""
    adapter, memory = tmp_path / f"kernel_{framework}.py", tmp_path / "memory"
    adapter.write_text(
        f"TENSORS = {framework!r}\ndef transpose(x, rows):\n    {body}\n"
    )
    np.arange(2 * ROWS * COLS, dtype=np.float32).tofile(memory)
    server = Server(str(adapter), io.StringIO())
    assert server.answer({"request": "open", "arch": "cpu", "ops": ["transpose"]})[
        "huge"
    ]
    x = {
        "name": "x",
        "role": "in",
        "dtype": "f32",
        "shape": [ROWS, COLS],
        "strides": [COLS, 1],
        "offset": 0,
    }
    y = {
        **x,
        "name": "y",
        "role": "out",
        "shape": [COLS, ROWS],
        "strides": [ROWS, 1],
        "offset": 4 * ROWS * COLS,
    }
    reply = server.answer(
        {
            "request": "compute",
            "id": "transpose/f32/2x3/normal/s0",
            "op": "transpose",
            "tensors": [x, y],
            "shape": {"rows": ROWS, "cols": COLS},
            "dtypes": {"x": "f32"},
            "params": {},
            "defaults": {},
            "memory": {"path": str(memory), "bytes": 8 * ROWS * COLS},
            "huge": {
                "copies": 3,
                "axes": {"x": 0, "y": 1},
                "shape": {"rows": 3 * ROWS, "cols": COLS},
                "params": {},
            },
        }
    )
    return json.loads(json.dumps(reply)), np.fromfile(memory, np.float32)[
        ROWS * COLS :
    ].tolist()


@pytest.mark.parametrize("framework", ["torch", "numpy", "jax"])
def test_a_copy_that_differs_is_named_and_is_the_one_returned(tmp_path, framework):
    reply, y = transposed(tmp_path, framework, "assert len(x) == rows == 6; return x.T")
    assert (reply.get("odd_copies"), y) == ({}, [0, 3, 1, 4, 2, 5]), reply

    # As if the offset of the last row had wrapped to the first.
    reply, y = transposed(tmp_path, framework, "return x[[0, 1, 2, 3, 4, 0], :].T")
    assert (reply.get("odd_copies"), y) == ({"y": 2}, [0, 0, 1, 1, 2, 2]), reply


def test_a_lack_of_memory_is_no_verdict(tmp_path):
    assert transposed(tmp_path, "numpy", "raise MemoryError")[0]["reply"] == "no_room"
