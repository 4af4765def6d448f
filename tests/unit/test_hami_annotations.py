"""What HAMi's device plugin writes on nodes, and reads on pods."""

import json

import pytest

from extender.devices.hami.annotations import decode, encode
from extender.devices.hami.register import DYNAMIC_MIG, GARBLED, REGISTER, SCORES, read_inventory
from extender.model.node import Card, CardShare, Inventory, node_from_manifest
from extender.model.pod import pod_from_manifest
from extender.workloads.manifests import container, node, pod

CARD = {"count": 10, "devmem": 8000, "devcore": 100, "type": "NVIDIA H20", "health": True}


def inventory(register, more=None):
    text = register if isinstance(register, str) else json.dumps(register)
    annotations = {REGISTER: text, **(more or {})}
    return read_inventory(node_from_manifest(node("n", annotations=annotations)))


def demand(*containers, inits=()):
    spec = {"containers": [*containers], "initContainers": [*inits]}
    return pod_from_manifest(pod("p", spec=spec)).demand


@pytest.mark.parametrize(
    "register",
    [
        "A,10,8000,100,NVIDIA H20,0,true:B,10,8000,100,NVIDIA H20,1,false:",
        "B,10,8000,100,NVIDIA H20,1,false,1,hami-core:A,10,8000,100,NVIDIA H20,0,true,0,mps:",
        '[{"id":"B","index":1,"count":10,"devmem":8000,"devcore":100,"type":"NVIDIA H20","numa":1},'
        '{"id":"A","count":10,"devmem":8000,"devcore":100,"type":"NVIDIA H20","health":true}]',
    ],
    ids=["7 fields", "9 fields", "JSON"],
)
def test_all_three_register_formats_give_the_same_cards(register):
    assert inventory(register).cards == (
        Card("A", 0, "NVIDIA H20", memory=8000, cores=100, slots=10, numa=0, usable=True),
        Card("B", 1, "NVIDIA H20", memory=8000, cores=100, slots=10, numa=1, usable=False),
    )


@pytest.mark.parametrize(
    "register",
    [
        *["[{", "{}", "[null]", "[" * 100_000, "A,10,8000:", "A,ten,8000,100,T4,0,true:"],
        *["A,10,-1,100,T4,0,true:", "A,10,8000,100,T4,0,perhaps:", ",10,8000,100,T4,0,true:"],
        [{**CARD, "id": "A;B"}],
        [{**CARD, "id": "A", "devmem": 2**70}],
        [{**CARD, "id": "A"}] * 2,
        [{**CARD, "id": f"GPU-{i}"} for i in range(65)],
    ],
    ids=lambda register: str(register)[-24:],
)
def test_a_garbled_register_leaves_the_node_out(register):
    assert inventory(register) == Inventory(left_out=GARBLED)


@pytest.mark.parametrize("register", ["", "[]"])
def test_an_empty_register_is_no_fault(register):
    assert inventory(register) == Inventory()


def test_dynamic_mig_cards_are_left_out_and_the_others_stay():
    found = inventory([{**CARD, "id": "A", "mode": "mig"}, {**CARD, "id": "B"}])
    assert ([card.uuid for card in found.cards], found.left_out) == (["B"], DYNAMIC_MIG)


def test_a_cordoned_card_is_not_usable():
    found = inventory([{**CARD, "id": each} for each in "ABC"], {"hami.io/device-cordon": "A, C"})
    assert [card.usable for card in found.cards] == [False, True, False]


@pytest.mark.parametrize(
    ("scores", "numa", "ab_ac_bc"),
    [
        (None, [0, 0, 0], None),
        ("[{", [0, 0, 0], None),
        (None, [0, 0, 1], (20, 10, 10)),
        ({"A": {"B": 1820}}, [0, 0, 1], (1820, 10, 10)),
        ({"A": {"B": 1820, "C": -5}, "B": {"A": 0}, "C": {"B": 50}}, [0, 0, 0], (0, 0, 50)),
        ({"A": None, "gone": {"A": 900}}, [0, 0, 0], (20, 20, 20)),
    ],
)
def test_missing_and_one_sided_link_scores(scores, numa, ab_ac_bc):
    cards = [{**CARD, "id": uuid, "numa": each} for uuid, each in zip("ABC", numa, strict=True)]
    if isinstance(scores, dict):
        scores = json.dumps([{"uuid": uuid, "score": row} for uuid, row in scores.items()])
    links = inventory(cards, scores and {SCORES: scores}).links
    if ab_ac_bc is None:
        assert links is None
    else:
        ab, ac, bc = ab_ac_bc
        assert links == ((0, ab, ac), (ab, 0, bc), (ac, bc, 0))


def test_more_than_16_cards_are_used_without_links():
    found = inventory([{**CARD, "id": f"GPU-{i}", "numa": i % 2} for i in range(17)])
    assert (len(found.cards), found.links) == (17, None)


A, B = CardShare("A", 3000, 30), CardShare("B", 3000, 30)


def test_the_device_list_has_a_slot_for_every_container_init_ones_first():
    asked = demand(container(), container(gpus=2), container(), inits=[container(gpus=1)])
    text = "B,NVIDIA,3000,30:;;A,NVIDIA,3000,30:B,NVIDIA,3000,30:;;"
    assert encode(asked, ((B,), (A, B))) == text
    assert decode(asked, text) == ((B,), (A, B))


@pytest.mark.parametrize(
    "text", ["A,NVIDIA,3000,30:;", ",,0,0:;A,NVIDIA,3000,30:;", "A,NVIDIA,3000,30,newer"]
)
def test_other_versions_lists_are_read(text):
    assert decode(demand(container(), container(gpus=1)), text) == ((A,),)


def test_an_old_list_has_no_slot_for_an_init_container():
    asked = demand(container(gpus=1), inits=[container(gpus=1)])
    assert decode(asked, "A,NVIDIA,3000,30:;") == ((), (A,))


@pytest.mark.parametrize(
    "text",
    [
        "",
        ";",
        "A",
        "A,NVIDIA,x,0:;",
        "A,NVIDIA,-1,0:;",
        f"A,NVIDIA,{2**70},0:;",
        "A,N,1,0:B,N,1,0:",
    ],
)
def test_a_list_that_does_not_account_for_the_pod_is_not_believed(text):
    assert decode(demand(container(gpus=1)), text) is None
