import os
import subprocess
import sys

import torch

from rulesight.threads import thread_count, using_threads


def test_a_choice_holds_within_its_block_and_for_blocks_that_make_none():
    before = torch.get_num_threads()
    with using_threads(3):
        with using_threads(None):
            assert thread_count() == torch.get_num_threads() == 3
        with using_threads(2):
            assert thread_count() == torch.get_num_threads() == 2
        assert thread_count() == torch.get_num_threads() == 3
    assert torch.get_num_threads() == before


def test_a_programs_own_lower_choice_stands(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert thread_count() == 2


def test_a_command_has_torch_wait_passively(tmp_path):
    program = """
import os, sys
from rulesight.cli.main import main
sys.addaudithook(lambda event, args: event == "import" and args[0] == "torch" and print(os.environ["OMP_WAIT_POLICY"]))
main(["segment", "train", "missing", "--diameter", "9", "20", "--out", "run"])
"""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.split()[:1] == ["PASSIVE"]
