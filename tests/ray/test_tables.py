from tests.support.connectors import Log, Output


def test_each_actor_has_the_whole_table_and_a_resource_that_it_closes(on_ray, tmp_path):
    Log(tmp_path / ".keys").append(range(500))
    Log(tmp_path / ".in").append(range(40))
    on_ray.write("""
        import contextlib

        @contextlib.contextmanager
        def connect():
            yield os.getpid()
            (HERE / f".closed-{os.getpid()}").touch()

        pid = job.resource(connect)
        known = job.source(Log(HERE / ".keys"), id="keys").table(key=int, type=int, id="known")
        (job.source(Log(HERE / ".in"), id="in")
            .key_by(int)
            .distinct(id="spread")
            .map(lambda _: (pid.get(), len(known)))
            .sink(Output(HERE / ".out"), id="out"))
    """)
    on_ray.submit("--max-restarts", 0).wait(0)

    closed = {int(path.name.removeprefix(".closed-")) for path in tmp_path.glob(".closed-*")}
    assert len(closed) == 2
    assert set(map(tuple, Output(tmp_path / ".out").read())) == {(pid, 500) for pid in closed}
