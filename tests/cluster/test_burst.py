from random import Random

from extender.workloads.manifests import container, node, pod

SIDECAR = container("sidecar", gpus=1, gpu_memory=2000, sidecar=True)
SHAPES = [
    {"gpus": 1},
    {"gpus": 2},
    {"gpus": 1, "gpu_memory": 3000},
    {"gpus": 1, "gpu_memory": 5000},
    {"gpus": 1, "gpu_memory": 9000, "gpu_cores": 40},
    {"gpus": 1, "gpu_percent": 25, "gpu_cores": 25},
    {"gpus": 2, "gpu_memory": 4000},
    {"gpus": 1, "gpu_memory": 3000, "spec": {"initContainers": [SIDECAR]}},
    {"resources": {"nvidia.com/mig-1g.10gb": "1"}},
    {"cpu": "1"},
]


async def test_500_mixed_pods_outlast_a_kill_of_the_extender(cluster):
    await cluster.api.create_many(
        [
            *(node(f"shared-{i}", gpus=8, hami=True) for i in range(18)),
            *(node(f"counted-{i}", gpus=8) for i in range(8)),
            node("mig", resources={"nvidia.com/mig-1g.10gb": "28"}),
        ]
    )
    proxy = await cluster.start_proxy()
    stow = await cluster.start_kubestow(kubeconfig=proxy.kubeconfig)
    shapes = Random(2).choices(SHAPES, k=500)
    pods = [pod(f"p-{i}", **shape) for i, shape in enumerate(shapes)]
    await cluster.api.create_many(pods[:200])
    await cluster.wait_until(lambda: proxy.counts["create pods/binding"] >= 50)
    # These Bindings are in flight at the kill, and land, or not, while the next process starts.
    in_flight = proxy.hold(times=5)
    await cluster.api.create_many(pods[200:])
    await in_flight.reached(5)
    stow.extender.kill()
    bound_at_kill = len(await cluster.api.list("pods", fields="spec.nodeName!="))
    stow.extender.spawn()
    in_flight.release()
    await stow.extender.wait_ready()

    await cluster.wait_settled(timeout=150)
    phases = [each["status"]["phase"] for each in await cluster.api.list("pods")]
    assert set(phases) == {"Running", "Pending"}, "the burst must be more than the cluster holds"
    assert phases.count("Running") > bound_at_kill


async def test_the_cause_of_an_impossible_request_shows_on_the_pod(cluster):
    await cluster.add(node("a", gpus=1, hami=True))
    await cluster.start_kubestow()
    await cluster.add(
        pod("percent", gpus=1, gpu_percent=101),
        pod("unit", gpus=1, gpu_memory="16Gi"),
        pod("no-count", gpu_memory=1000),
        pod("profile", gpus=1, annotations={"kubestow.io/profile": "nope"}),
    )
    await cluster.wait_refused("percent", "nvidia.com/gpumem-percentage must be from 1 to 100")
    await cluster.wait_refused("unit", "nvidia.com/gpumem counts MiB and takes no unit")
    await cluster.wait_refused("no-count", "add nvidia.com/gpu: 1")
    await cluster.wait_refused("profile", "kubestow.io/profile names 'nope'")
