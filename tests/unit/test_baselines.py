import pytest

from extender.model.pod import pod_from_manifest
from extender.plugins.allocated import BalancedAllocation, LeastAllocated, MostAllocated
from extender.plugins.best_fit import BestFit
from extender.plugins.elastic import KeepNodesEmpty
from extender.plugins.fgd import Fgd
from extender.workloads import manifests
from tests.unit.scoring import Scoring, node, pod, share

HALF = {"cpu": 0, "share": 500, "count": 1}


def fragmented(**args):
    cluster = Scoring(Fgd, node("tight", 1), node("loose", 1), **args)
    cluster.place(share(50), on="tight")
    cluster.place(share(30), on="loose")
    return cluster


def test_fgd_scores_the_growth_of_room_that_typical_pods_cannot_use():
    # 300 thousandths become useless: floor(100 / (1 + exp(0.3))).
    assert fragmented(classes=[HALF]).scores(share(20)) == {"tight": 42, "loose": 50}


def test_fgd_leaves_out_the_rarest_twentieth():
    rare = {"cpu": 0, "share": 1000, "count": 1, "weight": 4}
    scores = fragmented(classes=[rare, {**HALF, "weight": 96}]).scores(share(20))
    assert scores == {"tight": 42, "loose": 50}


def test_fgd_learns_its_classes_when_given_none():
    cluster = fragmented()
    assert cluster.scores(share(20)) == {"tight": 50, "loose": 50}
    cluster.learn([share(50)])
    assert cluster.scores(share(20)) == {"tight": 42, "loose": 50}


@pytest.mark.parametrize("hami", [True, False])
def test_fgd_counts_all_of_a_node_that_lacks_the_cpu_or_the_model(hami):
    cluster = Scoring(
        Fgd,
        node("lean", 2, cpu="10", model="V100", hami=hami),
        node("rich", 2, model="V100", hami=hami),
        node("other", 2, hami=hami),
        classes=[{"cpu": 8000, "share": 1000, "count": 1, "models": ["v100"]}],
    )
    assert cluster.scores(pod(gpus=1, cpu="8")) == {"lean": 26, "rich": 50, "other": 73}


def test_fgd_picks_the_card_by_its_score():
    cluster = Scoring(Fgd, node("a", 2), classes=[HALF])
    cards = [cluster.place(share(percent)).cards[0].uuid for percent in (50, 20)]
    assert cards == ["GPU-a-0", "GPU-a-1"]


def test_best_fit_stretches_its_rounded_scores():
    # 71, 58 and 33 before stretching.
    cluster = Scoring(BestFit, node("a", 2), node("b", 4), node("c", 8))
    assert cluster.scores(pod(gpus=1, cpu="6")) == {"a": 100, "b": 65, "c": 0}


def test_best_fit_takes_the_tightest_card():
    cluster = Scoring(BestFit, node("a", 2))
    cards = [cluster.place(share(percent)).cards[0].uuid for percent in (50, 70, 20)]
    assert cards == ["GPU-a-0", "GPU-a-1", "GPU-a-1"]


@pytest.mark.parametrize(
    ("plugin", "score"), [(LeastAllocated, 45), (MostAllocated, 54), (BalancedAllocation, 79)]
)
def test_resource_scores_round_down_at_each_step(plugin, score):
    cluster = Scoring(plugin, node("a", 0, cpu="4", memory="3Gi"))
    assert cluster.scores(pod(cpu="3", memory="1Gi")) == {"a": score}


def test_a_pod_that_asks_for_nothing_counts_as_a_small_one():
    assert Scoring(MostAllocated, node("a", 0, cpu="1", memory="1000Mi")).scores(pod()) == {"a": 15}


def test_a_gpu_weight_counts_the_part_of_the_cards_in_use_for_gpu_pods_only():
    cluster = Scoring(MostAllocated, node("a", 2), resources={"cpu": 1, "nvidia.com/gpu": 3})
    cluster.place(pod(gpus=1))
    assert cluster.scores(share(50, cpu="16")) == {"a": (25 + 3 * 75) // 4}
    assert cluster.scores(pod(cpu="16")) == {"a": 25}


def test_a_node_with_only_daemons_is_empty_until_a_pod_is_promised_to_it():
    cluster = Scoring(KeepNodesEmpty, node("bare", 2), node("daemons", 2))
    daemon = manifests.pod("agent", spec={"nodeName": "daemons"})
    owner = {"kind": "DaemonSet", "name": "agent", "uid": "1", "controller": True}
    daemon["metadata"]["ownerReferences"] = [owner]
    cluster.ledger.put_pod(pod_from_manifest(daemon))
    assert cluster.scores(pod(gpus=1)) == {"bare": 0, "daemons": 0}
    cluster.place(pod(cpu="1"), on="daemons")
    assert cluster.scores(pod(gpus=1)) == {"bare": 0, "daemons": 100}
