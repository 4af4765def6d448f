from extender.workloads.manifests import node, pod


async def test_one_cluster_mixes_shares_whole_gpus_mig_and_cpu_pods(cluster):
    await cluster.add(
        node("shared", gpus=1, hami=True),
        node("counted", gpus=2),
        node("mig", resources={"nvidia.com/mig-1g.10gb": "1"}),
    )
    await cluster.start_kubestow()
    await cluster.add(
        pod("share-a", gpus=1, gpu_memory="3k"),
        pod("share-b", gpus=1, gpu_percent=50, gpu_cores=30),
        pod("whole", gpus=2),
        pod("slice", resources={"nvidia.com/mig-1g.10gb": "1"}),
        pod("plain", cpu="1"),
    )
    await cluster.wait_running(5)
    placed = {p["metadata"]["name"]: p for p in await cluster.api.list("pods")}
    nodes = {name: each["spec"]["nodeName"] for name, each in placed.items() if name != "plain"}
    assert nodes == {"share-a": "shared", "share-b": "shared", "whole": "counted", "slice": "mig"}
    cards = placed["share-a"]["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"]
    assert cards == "GPU-shared-0,NVIDIA,3000,0:;"
    await cluster.wait_settled()


async def test_a_soft_preference_wins_over_packing(cluster):
    await cluster.add(node("used", gpus=2), node("liked", gpus=2, labels={"liked": "yes"}))
    await cluster.add(pod("tenant", gpus=1, spec={"nodeName": "used"}))
    await cluster.start_kubestow()
    preference = {"matchExpressions": [{"key": "liked", "operator": "Exists"}]}
    preferred = [{"weight": 1, "preference": preference}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    await cluster.add(pod("picky", gpus=1, spec={"affinity": affinity}))
    assert (await cluster.wait_phase("picky", "Running"))["spec"]["nodeName"] == "liked"


async def test_when_preferences_are_silent_our_scores_win(cluster):
    await cluster.add(*(node(f"n{i}", gpus=2) for i in range(8)))
    await cluster.add(pod("tenant", gpus=1, cpu="16", memory="64Gi", spec={"nodeName": "n5"}))
    await cluster.start_kubestow(config={"selection": "advise"})
    await cluster.add(pod("p", gpus=1, cpu="16", memory="64Gi"))
    assert (await cluster.wait_phase("p", "Running"))["spec"]["nodeName"] == "n5"


async def test_whole_nodes_on_the_wire(cluster):
    await cluster.add(node("cpu"), node("gpu", gpus=1, hami=True))
    extender = cluster.extender()
    await extender.start()
    config = await extender.scheduler_config("kubestow")
    config["extenders"][0]["nodeCacheCapable"] = False
    await cluster.start_scheduler(config=config)
    await cluster.add(pod("p", gpus=1, gpu_memory=1024), pod("q", cpu="1"))
    await cluster.wait_running(2)
    await cluster.wait_settled()
