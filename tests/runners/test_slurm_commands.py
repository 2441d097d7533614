"""What the one-node Slurm cannot show: other clusters, and the states of later releases.

Slurm's programs are stood in for by a shell script, whose answers have the real ones' form.
"""

import json
import os
import time
from pathlib import Path

import pytest

from tests.support import make_run, script, tfruns

PROGRAM = """\
    #!/bin/sh
    echo "${0##*/} $* $SLURM_CLUSTERS" >> "$NOTES/calls"
    case "${0##*/} $*" in
      sbatch*) echo "$(grep -c ^sbatch "$NOTES/calls")$CHOSEN" ;;
      *other*config) printf 'ClusterName = other\\nMaxArraySize = 2\\n' ;;
      *config) printf 'ClusterName = here\\nMaxArraySize = 1001\\n' ;;
      *release*) exit "${REFUSES:-0}" ;;
      squeue*=other*) cat "$NOTES/other" ;;
      squeue*) cat "$NOTES/here" ;;
    esac
"""


@pytest.fixture(autouse=True)
def programs(project, monkeypatch):
    for name in ("sbatch", "scancel", "scontrol", "squeue"):
        Path(script(PROGRAM, f"bin/{name}")).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("NOTES", str(project))
    monkeypatch.setenv("LOGNAME", "me")
    Path("here").touch()
    Path("other").touch()


def calls(*starts):
    return [c.split() for c in Path("calls").read_text().splitlines() if c.startswith(starts)]


def statuses():
    return {
        run["prop_slurm_job"]: run["status"]
        for run in json.loads(tfruns("ls", "--format", "json").stdout)
    }


@pytest.mark.parametrize("option", ["clusters=here,other", ""])
def test_every_later_command_names_the_cluster_that_took_the_job(option, monkeypatch):
    monkeypatch.setenv("CHOSEN", ";other")
    monkeypatch.setenv("SLURM_CLUSTERS", "" if option else "other")
    Path("other").write_text("1_0 3 PENDING\n1_1 1 PENDING\n2_0 2 CANCELLED\n")
    Path("here").write_text("2_0 2 PENDING\n")
    said = tfruns("tune", "--slurm", f"{option} wait=false", "--grid", "x=1,2,3", script("")).stderr
    assert "as Slurm job 1 2 on other" in said
    assert "--clusters=other" in calls("sbatch")[1]
    assert ["scontrol", "--clusters=other", "release", "1,2"] in calls("scontrol")
    assert statuses() == {"1_0": "queued", "1_1": "queued", "2_0": "killed"}

    monkeypatch.setenv("REFUSES", "1")
    assert tfruns("train", "--slurm", f"{option} wait=false").returncode
    assert calls("scancel") == [["scancel", "--clusters=other", "3"]]


def test_only_a_state_that_is_known_to_be_final_is_taken_for_dead(monkeypatch):
    expected = {"EXPEDITING": "queued", "NEW_WORD": "running", "REVOKED": "running"}
    expected |= {"NODE_FAIL": "killed", "OUT_OF_MEMORY": "killed", "forgotten": "killed"}
    for job in expected:
        make_run(status="running", start=time.time(), host="node", job=job, job_owner="me@here")
    Path("here").write_text("".join(f"{job} 1 {job}\n" for job in expected if job.isupper()))
    monkeypatch.setenv("SLURM_CLUSTERS", "other")
    assert statuses() == expected
    assert not [word for call in calls("squeue") for word in call if "other" in word]


@pytest.mark.parametrize(
    ("given", "sent"),
    [("R:SIGUSR2@9", "RB:SIGUSR2@9"), ("B:TERM", "B:TERM"), ("2@5", "B:2@5"), ("URG", "URG")],
)
def test_a_signal_is_aimed_at_the_launcher_if_that_passes_it_on(given, sent):
    said = tfruns("train", "--slurm", f"signal={given} wait=false", script("")).stderr
    assert f"--signal={sent}" in calls("sbatch")[0]
    assert ("is not passed on" in said) == (given == "URG")


def test_a_run_stopped_in_the_grace_time_of_a_preemption_is_queued(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    for row in ["0 RUNNING 1 N/A", "0 RUNNING 0 2026-01-01", "0 RUNNING 1 2026-01-01"]:
        Path("here").write_text(row)
        tfruns("train", script("raise SystemExit(143)"))
    Path("here").write_text("7 7 PENDING")
    runs = json.loads(tfruns("ls", "--format", "json").stdout)
    assert [run["status"] for run in runs] == ["queued", "interrupted", "interrupted"]
