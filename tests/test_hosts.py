"""Several processes on 127.0.0.1, SIGTERM and buckets."""

import os
import signal
import socket
import struct
import subprocess
import time

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from helpers import MAIN, SHORT, contents, flags, on_devices, run_process, short, tiny, untimed
from tensorboardX.proto.event_pb2 import Event

import lreid_jax
from lreid_jax.data.crops import Crops
from lreid_jax.data.drawn import drawn_dataset
from lreid_jax.data.loading import inference_batches
from lreid_jax.experiments import results
from lreid_jax.runtime import devices
from lreid_jax.runtime.errors import LreidError
from lreid_jax.training import checkpoints, loop

# It has both stages, and batches that eight devices do not divide.
JOB = short("adalreid") | {"evaluate": "seen", "adalreid.prompts.batch_size": 12}


def two_hosts(workdir, **overrides):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [*MAIN, "--config=tiny", f"--workdir={workdir}", *flags(JOB | overrides)]
    return [
        subprocess.Popen(
            [*command, f"--coordinator={address}", "--hosts=2", f"--host={host}"], env=on_devices(4)
        )
        for host in range(2)
    ]


def statuses(processes):
    try:
        return [process.wait(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()


def once_saved(processes, folder):
    while not checkpoints.saved_steps(folder):
        assert [process.poll() for process in processes] == [None, None]
        time.sleep(0.005)


def test_two_hosts_equal_one_and_outlive_a_sigterm_and_a_kill(tmp_path):
    run_process(
        *MAIN, "--config=tiny", "--workdir", tmp_path / "one", *flags(JOB), devices=8, check=True
    )
    assert statuses(two_hosts(tmp_path / "two")) == [0, 0]
    one, two = (results.read(tmp_path / name) for name in ("one", "two"))
    assert two["devices"] == 8 and two["first_loss"] == pytest.approx(one["first_loss"], rel=1e-5)
    assert two["seen"] == pytest.approx(one["seen"], abs=0.01)

    workdir = tmp_path / "stopped"
    once_saved(
        processes := two_hosts(workdir, checkpoint_seconds=0),
        workdir / "checkpoints/domain_1/images",
    )
    processes[1].terminate()  # Not the one that saves.
    assert statuses(processes) == [143, 143]
    once_saved(
        processes := two_hosts(workdir, checkpoint_seconds=0),
        workdir / "checkpoints/domain_2/images",
    )
    processes[1].kill()
    assert statuses(processes)[0] != 0
    assert statuses(two_hosts(workdir)) == [0, 0]

    resumed = results.read(workdir)
    assert resumed["resumed_from"] > 16 and untimed(resumed) | {"resumed_from": 0} == untimed(two)
    assert contents(workdir / "model") == contents(tmp_path / "two/model")


def test_a_host_decodes_only_its_own_rows(monkeypatch):
    monkeypatch.setattr(devices.jax, "device_count", lambda: 8)
    monkeypatch.setattr(devices.jax, "process_count", lambda: 2)
    monkeypatch.setattr(devices.jax, "process_index", lambda: 1)
    whole, read = drawn_dataset("drawn_mall", 2).images.take(range(15)), []
    images = Crops(whole.names, lambda name: read.append(name) or whole.read(name))

    batches = list(inference_batches(images, (4, 2), 12, own=devices.own_rows(12)))

    assert [len(batch) for batch in batches] == [4, 0] and read == whole.names[8:12]


@pytest.mark.parametrize("steps", [2, 4, 7, 12])  # Within and at the end of prompts and images.
def test_after_a_sigterm_no_step_is_lost(tmp_path, monkeypatch, steps):
    config, taken, take_step = tiny(**short("adalreid")), [], loop.take_step

    def counting(*arguments):
        taken.append(None)
        if len(taken) == steps - (steps in (2, 7)):
            os.kill(os.getpid(), signal.SIGTERM)
        return take_step(*arguments)

    def as_by_default(*_):
        raise SystemExit(143)

    monkeypatch.setattr(loop, "take_step", counting)
    before = signal.signal(signal.SIGTERM, as_by_default)
    try:
        with pytest.raises(SystemExit, match="143"):
            lreid_jax.run(config, tmp_path)
    finally:
        signal.signal(signal.SIGTERM, before)

    assert len(taken) == steps == lreid_jax.run(config, tmp_path)["resumed_from"]
    assert len(taken) == 24


def test_tensorboard_gets_each_step_once(finished):
    (path,) = (finished("steady") / "tensorboard/domain_2/images").iterdir()
    content, losses = path.read_bytes(), []
    while content:  # Each record is a length, a checksum, an event and a checksum.
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12:][:length]), content[16 + length :]
        losses += [(event.step, x.simple_value) for x in event.summary.value if x.tag == "loss"]
    recorded = results.read(finished("steady"))["training"]["drawn_mall"]["images"]["curves"][
        "loss"
    ]
    np.testing.assert_allclose(losses, list(enumerate(recorded, start=1)), rtol=1e-3)


def test_a_run_in_a_bucket_survives_a_failure_at_any_upload(tmp_path, monkeypatch):
    config = tiny(
        **SHORT | {"max_steps": 2, "method": "sft", "checkpoint_seconds": 0, "evaluate": "seen"}
    )
    place, storage, put_file = (
        f"memory://{tmp_path.name}/run",
        fsspec.filesystem("memory"),
        MemoryFileSystem.put_file,
    )
    storage.pipe(f"{place}/notes.txt", b"mine")
    seen = []

    def failing_once_for_each(self, local, remote):
        name = remote.partition("/run/")[2]
        name += str(len(storage.find(f"{place}/model"))) * name.endswith(".json")
        if name not in seen and "tensorboard" not in name:
            seen.append(name)
            raise OSError("the line is down")
        put_file(self, local, remote)

    monkeypatch.setattr(MemoryFileSystem, "put_file", failing_once_for_each)
    for _ in range(40):
        try:
            resumed = lreid_jax.run(config, place)
            break
        except LreidError as error:
            assert "the line is down" in str(error)

    unbroken = lreid_jax.run(config, tmp_path)
    assert len(seen) > 12 and untimed(resumed) | {"resumed_from": 0} == untimed(unbroken)
    stored = {
        path.partition("/model/")[2]: storage.cat(path) for path in storage.find(f"{place}/model")
    }
    assert stored == {
        name: x for name, x in contents(tmp_path / "model").items() if name != ".lock"
    }
    assert storage.cat(f"{place}/notes.txt") == b"mine" and not storage.find(f"{place}/checkpoints")


def test_a_sweep_reports_into_its_bucket(tmp_path):
    lreid_jax.sweep("tiny", f"memory://{tmp_path.name}/", overrides=SHORT)
    assert b"| steady |" in fsspec.filesystem("memory").cat(f"{tmp_path.name}/table.md")


def test_a_bucket_is_never_taken_for_a_local_folder(drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LreidError, match="no local path"):
        lreid_jax.learn("gs://bucket/model", drawn / "mall", "mall", config="tiny")
    with pytest.raises(LreidError, match="cannot use nowhere://bucket"):
        lreid_jax.run(tiny(), "nowhere://bucket")
    with pytest.raises(LreidError, match="together"):
        lreid_jax.connect("127.0.0.1:1", 2, 2)
    assert list(tmp_path.iterdir()) == []
