from extender.workloads.manifests import node
from tests.documents import examples

RACK = "example.com/rack"


async def test_every_example_workload_runs(cluster):
    workloads = [document for _, document in examples() if document["kind"] in ("Pod", "Job")]
    await cluster.add(*(node(f"n{i}", gpus=8, hami=True, labels={RACK: "r"}) for i in range(3)))
    await cluster.start_kubestow(config={"topology": {"levels": [RACK]}})
    for i, document in enumerate(workloads):
        document["metadata"] |= {"name": f"example-{i}", "namespace": "default"}
    await cluster.add(*workloads)
    pods = sum(document["spec"].get("parallelism", 1) for document in workloads)
    assert pods >= 6
    await cluster.wait_running(pods)
    await cluster.wait_settled()
