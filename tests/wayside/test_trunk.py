"""Frames over pipes, as in a large simulation."""

from multiprocessing import Pipe

from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.device import Device
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import Switchboard
from tests.federation import Federation, Points, job_with
from wayside.simulation.trunk import Trunk


def test_pipes_give_the_model_of_a_run_in_memory_and_count_bytes_as_mqtt_packets():
    job = job_with("rounds=3")
    expected = Federation(job, 5).finish()
    piped, (near, far), engines, seen = Federation(job, 5), Pipe(), {}, []
    with Switchboard() as board:
        hub, spokes = Trunk(board, dict.fromkeys(piped.devices, near)), Trunk(board, {COORDINATOR: far})
        hub.attach(piped.coordinator)
        for number, identity in enumerate(piped.identities):
            points = Points(number)
            device = Device(
                identity.name, lambda *_, own=points: own, Policy(), Ledger(Policy()), spokes, engines
            )
            spokes.attach(Endpoint(identity, {COORDINATOR: piped.identity.public_key}, device))
        receive = piped.coordinator.receive
        piped.coordinator.receive = lambda peer, frame, now: (seen.append(frame), receive(peer, frame, now))
        while not piped.run.finished:
            board.turn()
    assert (piped.run.versions.published == expected.run.versions.published).all()
    # MQTT 3.1.1: a header of 2 to 4 bytes, the topic's length, the topic and a packet id; then a PUBACK of 4.
    least = sum(2 + 2 + len("test/up/d00") + 2 + len(frame) + 4 for frame in seen)
    assert least <= hub.bytes_received <= least + 2 * len(seen)
    assert not piped.coordinator.dropped


def test_a_failed_piece_of_work_and_a_closed_pipe_do_not_stop_the_loop():
    near, far = Pipe()
    with Switchboard() as board:
        trunk = Trunk(board, {COORDINATOR: near})
        failed, cancelled, done = (trunk.submit(divmod, 7, by) for by in (0, 1, 2))
        cancelled.cancel()
        far.close()
        while not done.done():
            board.turn()
    assert isinstance(failed.exception(), ZeroDivisionError)
    assert cancelled.cancelled() and done.result() == (3, 1)
