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
