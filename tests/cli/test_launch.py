import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "run.py"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize(("given", "wanted"), [(None, "glibc.malloc.hugetlb=1"), ("glibc.malloc.check=0",) * 2])
def test_a_command_runs_once_with_huge_pages_unless_the_user_tuned_glibc(tmp_path, given, wanted):
    config = tmp_path / "a config.py"
    config.write_text("import os\nprint(os.environ['GLIBC_TUNABLES'])\nraise SystemExit(7)\n")
    env = {name: value for name, value in (os.environ | {"GLIBC_TUNABLES": given}).items() if value is not None}
    result = subprocess.run([sys.executable, RUN, f"--config={config}"], env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (7, [wanted])
