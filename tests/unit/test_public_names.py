"""Every name without an underscore is a promise, so none may appear or go by accident."""

from types import ModuleType

import pytest

import mrc_stack as mrc
from mrc_stack import collectives, layers

MEMBERS = {
    "Capture": "close frames packets path",
    "CcProfile": "id modify parameters state",
    "CompletionQueue": "poll size",
    "Connection": "close cq paths qp recv series stats write",
    "Controller": "allow create_cc_profile create_ev_profile deny disable_port enable_port events "
    "probe",
    "EvProfile": "ev_state evs id modify set_ev_state state",
    "Fabric": "allow capture connect deny digest events exec fail_after fault faults hosts inject "
    "link move_on_after now plane settings sleep totals",
    "Fault": "active clear kind target",
    "Group": "allgather allreduce alltoall barrier broadcast close hosts reducescatter sendrecv",
    "Host": "address controller create_cq create_qp name register",
    "Link": "directions on_match series stats toward",
    "QueuePair": "attributes close events host modify offer_mpr paths post_recv post_write "
    "post_writes qpn series state stats",
    "Region": "address close length lkey remote",
    "Remote": "address length rkey",
    "Rule": "clear hits",
}


def public(names):
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("module", [mrc, collectives, layers])
def test_a_module_shows_only_what_it_exports(module):
    shown = {name for name in public(vars(module)) if not is_ours(getattr(module, name))}
    assert shown <= {name for name in module.__all__ if getattr(module, name)}


def is_ours(value):
    return isinstance(value, ModuleType) and value.__name__.startswith("mrc_stack.")


@pytest.mark.fabric(wire="memory")
async def test_each_object_has_its_promised_members_and_no_others(fabric, tmp_path):
    host, link = fabric["h0"], fabric.link("h0")
    sender, _ = await fabric.connect("h0", "h2")
    region, controller = host.register(b"x"), host.controller
    objects = [
        *(fabric, host, link, sender, sender.qp, sender.cq, region, region.remote, controller),
        *(controller.create_cc_profile(), controller.create_ev_profile()),
        *(fabric.capture(tmp_path / "c.pcapng"), fabric.fault("down", "h1")),
        *(link.on_match(action="drop"), collectives.Group(fabric)),
    ]
    found = {type(each).__name__: " ".join(sorted(public(dir(each)))) for each in objects}
    assert found == MEMBERS
