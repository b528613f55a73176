import shutil
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT, require_dependency


@pytest.mark.parametrize("part", ["outages", "kills", "crowd", "report"])
def test_the_short_soak_passes(part):
    require_dependency(part != "crowd" or shutil.which("pulseaudio"), "needs pulseaudio")
    subprocess.run([sys.executable, "-m", "benchmarks.soak", "--short", part], cwd=ROOT, check=True, timeout=300)
