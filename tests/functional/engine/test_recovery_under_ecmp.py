"""Where switches choose the path, a write resumes soon after its faults allow."""

from running import fault, flow, run

ZCUBE = {"wire": "memory", "topology": "zcube", "hosts": 9}


async def test_a_dead_plane_is_given_up_whole_and_not_one_hashed_ev_at_a_time():
    fabric = {"wire": "memory", "routing": "ecmp"}
    one_plane = await run(fabric=fabric | {"planes": 1}, flow=[flow("8MiB")])
    one_left = await run(
        fabric=fabric | {"planes": 2}, flow=[flow("8MiB")], fault=[fault("blackhole", "p1-leaf1")]
    )
    assert one_left.flows[0].completion_us < 1.05 * one_plane.flows[0].completion_us


async def test_a_search_takes_the_planes_in_turn():
    """One plane after another, it would reach the last about 150 us after the outage."""
    dead = [fault("blackhole", f"p{plane}-leaf1") for plane in range(7)]
    away = fault("blackhole", "h2", until="700us")
    fabric = {"wire": "memory", "routing": "ecmp"}
    result = await run(fabric=fabric, flow=[flow(100)], fault=[*dead, away])
    assert 700 < result.flows[0].completion_us < 760


async def test_a_repeated_ack_also_takes_the_only_way_back_that_works():
    fabric = ZCUBE | {"routing": "structured-ev", "path_policy": "random", "mtu": 1024}
    result = await run(
        fabric=fabric | {"seed": 1579175527},
        timeout="60ms",
        flow=[flow(157432, "h7", "h2", message=52477, qps=3, start="33us")],
        fault=[
            fault("flap", "h2", period="13us", until="50040us"),
            fault("corrupt", "h2:p1-leaf2", rate="1%"),
            fault("blackhole", "h2:p0-leaf0"),
        ],
    )
    assert result.ok


async def test_healing_keeps_a_late_link_that_the_only_routed_path_crosses():
    fabric = ZCUBE | {"hosts": 4, "routing": "ecmp", "link_latency": "100ns", "heal": True}
    result = await run(
        fabric=fabric | {"link_rate": "400Gbps", "mtu": 256},
        timeout="3ms",
        flow=[flow("32KiB", "h2", "h0")],
        fault=[
            fault("down", "h2:p0-leaf1"),
            fault("delay", "h0:p1-leaf0", extra="23us"),
            fault("down", "h2:p1-leaf0", until="340us"),
        ],
    )
    assert result.ok


async def test_a_reply_goes_to_the_port_that_sent_and_not_to_the_pair_of_the_port_it_came_by():
    """The only path joins port 1 of the sender to port 0 of the receiver."""
    fabric = ZCUBE | {"hosts": 4, "routing": "ecmp", "roce.reconverge": "200us"}
    result = await run(
        fabric=fabric,
        timeout="5ms",
        flow=[flow("64KiB", "h1", "h3")],
        fault=[fault("blackhole", "h1:p0-leaf0"), fault("down", "h3:p1-leaf1")],
    )
    assert result.ok
    assert 200 < result.flows[0].completion_us < 600
