import sys
from pathlib import Path

from tests.support import ROOT, command


def test_the_template_passes_cfn_lint():
    result = command(Path(sys.executable).with_name("cfn-lint"), ROOT / "examples/team/board.yml")
    assert result.returncode == 0, result.stdout
