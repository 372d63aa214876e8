import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub, add_HealthServicer_to_server

from takeback_shared.rpc.health import Health


def test_watchers_that_leave_while_the_status_changes_do_not_wedge_the_server():
    server = grpc.server(ThreadPoolExecutor(4))
    health = Health([])
    add_HealthServicer_to_server(health.servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        stub = HealthStub(channel)
        for _ in range(10):
            watches = [stub.Watch(HealthCheckRequest(), timeout=30) for _ in range(20)]
            for watch in watches:
                next(watch)
            changing = threading.Thread(target=health.withdraw, daemon=True)
            changing.start()
            for watch in watches:
                watch.cancel()
            changing.join(30)
            assert not changing.is_alive()
        assert stub.Check(HealthCheckRequest(), timeout=30).status == HealthCheckResponse.NOT_SERVING
    assert server.stop(None).wait(30)
