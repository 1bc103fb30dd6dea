"""The launchers, against stand-ins for gcloud, Slurm and Python that record how they are called."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ODD = "--config.domains=a b=$(touch x);'c"
ARGUMENTS = ["--config", "tiny", "--workdir", "gs://bucket/run", ODD]
STAND_IN = """#!{python}
import json, os, pathlib, signal, subprocess, sys, time
name, arguments = pathlib.Path(sys.argv[0]).name, sys.argv[1:]
{behaviour}
"""
RECORD = "print(json.dumps([name, *arguments]), file=open('calls', 'a'), flush=True)"


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.env = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "TPU": "t", "ZONE": "z"}
        self.env |= {"SETTLE_SECONDS": "0", "PYTHON": str(folder / "trainer")}

    def has(self, name, behaviour=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(STAND_IN.format(python=sys.executable, behaviour=f"{RECORD}\n{behaviour}"))
        path.chmod(0o755)

    def start(self, script, *arguments):
        command = [ROOT / "launch" / script, *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, text=True
        )

    def calls(self, name):
        lines = (self.folder / "calls").read_text().splitlines()
        return [call[1:] for call in map(json.loads, lines) if call[0] == name]


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    for name in ("gcloud", "sbatch", "scontrol", "trainer"):
        shell.has(name)
    return shell


def exits_with(*statuses):
    return f"sys.exit({statuses}[open('calls').read().count('[\"' + name) - 1])"


def test_shellcheck():
    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run([shellcheck, "-x", *ROOT.glob("launch/*.sh"), ".ci/run"], cwd=ROOT, check=True)


@pytest.mark.parametrize("script", ["tpu_vm.sh", "tpu_pod.sh", "gpu_node.sh", "slurm.sh"])
def test_a_dry_run_only_prints(shell, script):
    process = shell.start(script, "--dry-run", *ARGUMENTS)
    assert "lreid_jax.main" in process.communicate()[0] and process.returncode == 0
    assert not (shell.folder / "calls").exists()


@pytest.mark.parametrize(("state", "status", "tpus"), [("PREEMPTED", 0, 2), ("READY", 1, 1)])
def test_a_tpu_is_made_again_only_after_pre_emption_and_never_left_behind(
    shell, state, status, tpus
):
    shell.has("lreid/env/bin/python", exits_with(143, 0))
    shell.has(
        "gcloud",
        f"if 'describe' in arguments: print({state!r})\n"
        "for x in arguments:\n"
        "    if 'lreid_jax.main' in x: sys.exit(subprocess.call(['bash', '-c', x[10:]]))",
    )
    assert shell.start("tpu_pod.sh", *ARGUMENTS).wait() == status
    verbs = [call[3] for call in shell.calls("gcloud") if call[3] in ("create", "delete")]
    assert verbs == ["create", "delete"] * tpus
    assert shell.calls("python") == [["-m", "lreid_jax.main", *ARGUMENTS, "--distributed"]] * tpus


def test_a_tpu_needs_a_bucket_and_a_free_name(shell):
    shell.has("gcloud", "sys.exit(1)")
    assert shell.start("tpu_vm.sh", "--config=tiny", "--workdir=run").wait() == 2
    assert shell.start("tpu_vm.sh", *ARGUMENTS).wait() == 1
    assert [call[3] for call in shell.calls("gcloud")] == ["create"]


def test_a_gpu_node_restarts_a_killed_run_but_not_a_failed_one(shell):
    shell.has("trainer", exits_with(137, 143, 1, 0))
    assert shell.start("gpu_node.sh", *ARGUMENTS).wait() == 1
    assert shell.calls("trainer") == [["-m", "lreid_jax.main", *ARGUMENTS]] * 3


def test_a_gpu_node_passes_sigterm_on_and_waits_for_the_save(shell):
    shell.has(
        "trainer",
        "signal.signal(15, lambda *_: (time.sleep(0.2), open('saved', 'w'), os._exit(143)))\n"
        "print('ready', flush=True); time.sleep(60)",
    )
    process = shell.start("gpu_node.sh", *ARGUMENTS)
    process.stdout.readline()
    process.terminate()
    assert process.wait() == 143 and (shell.folder / "saved").exists()


@pytest.mark.parametrize(("status", "requeued"), [(143, [["requeue", "7"]]), (0, []), (1, [])])
def test_a_slurm_job_queues_itself_again_after_sigterm(shell, status, requeued):
    shell.env["SLURM_JOB_ID"] = "7"
    shell.has("sbatch", "subprocess.call(['bash', '-c', sys.stdin.read()])")
    shell.has("srun", "sys.exit(subprocess.call(arguments[1:]))")
    shell.has("trainer", exits_with(status))
    assert shell.start("slurm.sh", *ARGUMENTS).wait() == 0
    assert shell.calls("trainer") == [["-m", "lreid_jax.main", "--distributed", *ARGUMENTS]]
    assert shell.calls("scontrol") == requeued
