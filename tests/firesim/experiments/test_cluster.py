import os
import socket

import numpy as np
import psutil
import pytest

import firesim
from firesim.parallel import cluster, payload
from firesim.parallel.dispatch import map_chunks

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def local_cluster(tmp_path_factory):
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path_factory.mktemp("dask")),
    ) as started:
        processes = [psutil.Process(nanny.pid) for nanny in started.workers.values()]
        sockets = [each for process in (psutil.Process(), *processes) for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        yield started


@pytest.fixture
def address(local_cluster):
    return local_cluster.scheduler_address


def test_a_cluster_gives_the_tables_of_one_worker_although_its_worker_dies(
    short_scenario, address, plugins, tmp_path, assert_datasets_equal, get_variable
):
    parent = os.getpid()

    def read_end_hour(end):
        (tmp_path / f"{os.getpid()}.pid").touch()
        if os.getpid() != parent and get_variable(end, "moisture") == 7 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            psutil.Process().kill()
        return end.end_min / 60

    plugins.register_measure("end_h", read_end_hour)
    options = {"trials": 24, "vary": {"moisture": [5, 7], "wind.from_deg": [0, 90]}}
    remote = firesim.sweep(short_scenario, scheduler=address, out=tmp_path / "data", **options)
    assert (tmp_path / "died").exists()
    assert not (tmp_path / f"{parent}.pid").exists()
    assert_datasets_equal(remote, firesim.sweep(short_scenario, workers=1, **options))


def test_workers_need_no_copy_of_the_landscape(
    address, create_raster_scenario, tmp_path, assert_datasets_equal
):
    path = tmp_path / "fuel.asc"
    scenario = create_raster_scenario(path, np.random.default_rng(0).choice([8, 10], (60, 60)))
    local = firesim.sweep(scenario, trials=10, workers=1)
    remote = firesim.sweep(
        scenario, trials=10, scheduler=address, progress=lambda *_: path.unlink(missing_ok=True)
    )
    assert remote.errors.empty
    assert_datasets_equal(remote, local)


def test_chunks_arrive_as_they_were_sent(address):
    chunks = [(len, "abc"), [("key", 1)], {"a": ()}]
    assert dict(map_chunks(lambda chunk: chunk, chunks, scheduler=address)) == dict(enumerate(chunks))


def test_a_worker_with_another_simulator_is_refused(short_scenario, address, monkeypatch):
    monkeypatch.setattr(payload, "get_simulator_version", lambda: "9.9")
    with pytest.raises(firesim.InputError, match=r"a worker has version .* the job has 9\.9"):
        firesim.sweep(short_scenario, trials=1, scheduler=address)


def test_a_scheduler_that_does_not_answer_is_named(short_scenario, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(firesim.InputError, match=r"no Dask scheduler answers at tcp://127\.0\.0\.1"):
            firesim.sweep(short_scenario, trials=1, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
